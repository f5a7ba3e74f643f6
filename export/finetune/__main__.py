"""Adapts a cache-aware checkpoint to a language. Arguments are KEY=VALUE, for the keys of recipe.yaml."""

import hashlib
import os
import sys
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from finetune.manifests import as_manifest, mixed, read_clips, within
from nemotron_client.protocol.errors import InvalidArgumentError

# These change neither the data nor the schedule, so a run may resume with others.
_FREE = ("output", "work", "workers", "model.joint.", "trainer.enable_progress_bar", "trainer.log_every_n_steps")


def load_recipe(overrides: list[str]) -> DictConfig:
    recipe = OmegaConf.load(Path(__file__).with_name("recipe.yaml"))
    assert isinstance(recipe, DictConfig)
    OmegaConf.set_struct(recipe, True)  # a misspelt key is an error
    for section in ("model", "optimizer", "trainer"):  # whose other keys are NeMo's and Lightning's
        OmegaConf.set_struct(recipe[section], False)
    recipe.merge_with_dotlist(overrides)
    given = {
        "BASE": recipe.base,
        "OUT": recipe.output,
        "TRAIN": recipe.data.train,
        "VALIDATION": recipe.data.validation,
    }
    if missing := [name for name, value in given.items() if not value]:
        raise InvalidArgumentError(f"set {' and '.join(missing)}; see docs/finetuning.md")
    if not recipe.output.endswith(".nemo"):
        raise InvalidArgumentError(f"OUT must end in .nemo, unlike {recipe.output}")
    return recipe


def prepare(recipe: DictConfig) -> tuple[dict[str, str], list[str]]:
    """Return the manifests of validation and of each phase that has data, and the tokenizer's sentences."""
    data = recipe.data
    limits = data.min_seconds, data.max_seconds
    clips = {
        name: within(read_clips([Path(path) for path in data[name]], data.trailing_marks), *limits, name.upper())
        for name in ("validation", "in_domain", "train")
        if data[name]
    }
    everything = clips["train"] + clips.get("in_domain", [])
    sets = {"validation": clips["validation"], "decoder": everything, "whole": everything}
    if "in_domain" in clips:
        sets["domain"] = mixed(clips["in_domain"], clips["train"], data.in_domain_share, recipe.seed)
    return {name: as_manifest(rows) for name, rows in sets.items()}, [clip.text for clip in everything]


def claim_work(recipe: DictConfig, manifests: dict[str, str]) -> None:
    """Refuse to resume from checkpoints that other settings or other data made."""
    work = Path(recipe.work)
    settings = {key: value for key, value in _flat(recipe).items() if not key.startswith(_FREE)}
    settings["the manifests' rows"] = hashlib.sha256("".join(manifests.values()).encode()).hexdigest()
    record = work / "settings.yaml"
    if any(work.glob("*/checkpoints/*.ckpt")) or any(work.glob("*/best.nemo")):
        earlier = OmegaConf.load(record)
        assert isinstance(earlier, DictConfig)
        if changed := sorted(str(key) for key in {*settings, *earlier} if settings.get(key) != earlier.get(key)):
            raise InvalidArgumentError(
                f"{work} holds a run that differs in {', '.join(changed)}; remove it, or choose another OUT"
            )
    Path(recipe.output).parent.mkdir(parents=True, exist_ok=True)
    work.mkdir(parents=True, exist_ok=True)
    OmegaConf.save(settings, record)
    for name, rows in manifests.items():
        (work / f"{name}.jsonl").write_text(rows, "utf-8")


def _flat(section: DictConfig, prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in section.items():
        name = f"{prefix}{key!s}"
        flat |= _flat(value, f"{name}.") if isinstance(value, DictConfig) else {name: str(value)}
    return flat


def main() -> None:
    try:
        recipe = load_recipe(sys.argv[1:])
        manifests, sentences = prepare(recipe)
        if os.environ.get("LOCAL_RANK", "0") == "0":  # Lightning runs this again for each further GPU
            claim_work(recipe, manifests)
        from finetune.phases import run  # NeMo takes long to import, and a bad manifest need not wait for it

        run(recipe, [name for name in recipe.phases if name in manifests], sentences)
    except (InvalidArgumentError, OmegaConfBaseException, FileNotFoundError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
