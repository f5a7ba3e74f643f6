"""Gives NeMo's model a new tokenizer, and has NeMo's trainer run each phase."""

import gc
import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer, seed_everything
from nemo.collections.asr.models import ASRModel, EncDecRNNTBPEModel
from nemo.collections.common.tokenizers.sentencepiece_tokenizer import create_spt_model
from nemo.utils.exp_manager import exp_manager
from nemo.utils.get_rank import is_global_rank_zero
from omegaconf import DictConfig, OmegaConf, open_dict

from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.protocol.options import SAMPLE_RATE


def run(recipe: DictConfig, phases: Sequence[str], sentences: Sequence[str]) -> None:
    """Each step leaves a .nemo file for the next, and is skipped once that is there."""
    work = Path(recipe.work)
    start = work / "start.nemo"
    if is_global_rank_zero() and not any(work.glob("*/checkpoints/*.ckpt")):
        seed_everything(recipe.seed)
        _change_tokenizer(recipe, sentences, start)
    for name in phases:
        if not (best := work / name / "best.nemo").exists():
            print(f"Phase {name}")
            seed_everything(recipe.seed)
            _train(recipe, name, start, best)
            gc.collect()  # the model and its trainer refer to each other, and hold the GPU's memory
        start = best
    if is_global_rank_zero():
        shutil.copyfile(start, recipe.output)
        print(f"Wrote {recipe.output}")


def _change_tokenizer(recipe: DictConfig, sentences: Sequence[str], path: Path) -> None:
    load = ASRModel.restore_from if recipe.base.endswith(".nemo") else ASRModel.from_pretrained
    model = load(recipe.base, map_location="cpu")
    is_plain = type(model) is EncDecRNNTBPEModel and not model.joint.num_extra_outputs
    if not is_plain or getattr(model.encoder, "att_context_style", None) != "chunked_limited":
        raise InvalidArgumentError(f"{recipe.base} is not a cache-aware RNNT model without language prompts")
    with tempfile.TemporaryDirectory() as folder:
        (text := Path(folder) / "text.txt").write_text("\n".join(sentences), "utf-8")
        create_spt_model(str(text), recipe.pieces, -1, do_lower_case=False, tokenizer_type="unigram", output_dir=folder)
        model.change_vocabulary(folder, "bpe")  # NeMo's name for any SentencePiece model
        # These take effect when a phase loads the file. That also restores FastEmit, which change_vocabulary drops.
        with open_dict(model.cfg):
            model.cfg.merge_with(recipe.model)
            model.cfg.tokenizer.dir = None
            model.cfg.train_ds = model.cfg.validation_ds = model.cfg.test_ds = None
        _save(model, path)


def _train(recipe: DictConfig, name: str, start: Path, best: Path) -> None:
    phase, work = recipe.phases[name], Path(recipe.work)
    trainer = Trainer(
        **recipe.trainer,
        max_epochs=phase.epochs,
        logger=False,  # exp_manager brings both
        enable_checkpointing=False,
        use_distributed_sampler=False,
        num_sanity_val_steps=0,
    )
    watched = {"monitor": "val_wer", "mode": "min"}
    # NeMo saves a moment earlier by default, and a run that resumes from there ends its epoch with no WER to watch.
    saving = {"save_on_train_epoch_end": True, "save_top_k": 1, "save_nemo_on_train_end": False}
    exp_manager(
        trainer,
        {
            "explicit_log_dir": str(best.parent),
            "name": name,
            "resume_if_exists": True,
            "resume_ignore_no_checkpoint": True,
            "disable_validation_on_resume": False,
            "checkpoint_callback_params": watched | saving,
            "create_early_stopping_callback": True,
            "early_stopping_callback_params": watched | {"patience": phase.patience, "min_delta": 0.0},
        },
    )
    config = ASRModel.restore_from(str(start), return_config=True)
    config.joint.merge_with(recipe.model.joint)
    model = ASRModel.restore_from(str(start), config, map_location="cpu", trainer=trainer).train()
    # Not `freeze`, whose evaluation mode would show the decoder only the default look-ahead.
    model.encoder.requires_grad_(phase.encoder_lr > 0)
    model.setup_training_data(_data_set(recipe, work / f"{name}.jsonl") | _augmented(recipe))
    model.setup_validation_data(_data_set(recipe, work / "validation.jsonl"))
    steps = phase.epochs * math.ceil(len(model.train_dataloader()) / trainer.accumulate_grad_batches)
    schedule = {"name": "CosineAnnealing", "min_lr": phase.final_lr, "warmup_steps": min(phase.warm_up, steps // 2)}
    with open_dict(model.cfg):
        model.cfg.optim = OmegaConf.merge(recipe.optimizer, {"lr": phase.lr, "sched": schedule})
        model.cfg.optim_param_groups = {"encoder": {"lr": phase.encoder_lr}} if phase.encoder_lr else {}
    trainer.fit(model)
    model.load_state_dict(trainer.strategy.load_checkpoint(trainer.checkpoint_callback.best_model_path)["state_dict"])
    with open_dict(model.cfg):  # a checkpoint is passed on, and need not name its maker's folders
        model.cfg.train_ds.manifest_filepath = model.cfg.validation_ds.manifest_filepath = None
    if trainer.is_global_zero:
        _save(model, best)
    trainer.strategy.barrier()


def _data_set(recipe: DictConfig, manifest: Path) -> dict[str, Any]:
    return {
        "manifest_filepath": [str(manifest)],  # NeMo splits a string at its commas
        "sample_rate": SAMPLE_RATE,
        "channel_selector": "average",
        "min_duration": recipe.data.min_seconds,
        "max_duration": recipe.data.max_seconds,  # export reads it as the longest pass that the model can hear
        "batch_size": recipe.batch_size,
        "num_workers": recipe.workers,
    }


def _augmented(recipe: DictConfig) -> dict[str, Any]:
    slowest, fastest = recipe.speed
    # NeMo's other resamplers need a package that it does not install, and without it leave the speed as it was.
    speed = {"sr": SAMPLE_RATE, "resample_type": "fft", "min_speed_rate": slowest, "max_speed_rate": fastest}
    return {
        "augmentor": {"speed": {"prob": 1.0, **speed}},
        "use_semi_sorted_batching": True,
        "randomization_factor": 0.1,
    }


def _save(model: ASRModel, path: Path) -> None:
    """The file is whole or absent, whenever the run is interrupted."""
    model.save_to(str(partial := path.with_suffix(".partial")))
    partial.replace(path)
