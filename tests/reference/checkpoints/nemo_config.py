"""NeMo model configs with the keys of the released checkpoints, at any size."""

from dataclasses import dataclass

from cases import FRAME_MS

from checkpoints.prompts import CACHE_AWARE_PROMPT_DICTIONARY, PROMPT_COUNT, PROMPT_DICTIONARY

MODULES = "nemo.collections.asr.modules"


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    heads: int
    subsampling_channels: int
    predictor: int
    joint: int
    mels: int = 128
    expansion: int = 4  # of the feed-forward layers


@dataclass(frozen=True)
class Variant:
    chunk_mask: bool
    prompt: bool
    xscaling: bool
    use_bias: bool
    durations: tuple[int, ...] = ()  # empty for a plain RNNT
    cache_contexts: tuple[tuple[int, int], ...] = ()  # cache-aware only: left and right frames, the default first
    tags: tuple[str, ...] = ()  # pieces that name a language
    tokenizer: str = "bpe"
    max_duration: float = 40.0  # of a training utterance, in seconds

    @property
    def latencies(self) -> list[int]:
        return [FRAME_MS * (right + 1) for _, right in self.cache_contexts]


FULL = Size(layers=24, width=1024, heads=8, subsampling_channels=256, predictor=640, joint=640)
CROATIAN = Variant(
    chunk_mask=False,
    prompt=False,
    xscaling=False,
    use_bias=False,
    cache_contexts=((70, 13), (70, 6), (70, 1), (70, 0)),
    tokenizer="unigram",
    max_duration=15.0,
)


def model_config(size: Size, variant: Variant) -> dict:
    """Everything but the tokenizer and the vocabulary, which NeMo fills in."""
    config = {
        "sample_rate": 16000,
        "compute_eval_loss": False,
        "log_prediction": True,
        "rnnt_reduction": "mean_volume",
        "skip_nan_grad": False,
        "model_defaults": {"enc_hidden": size.width, "pred_hidden": size.predictor, "joint_hidden": size.joint},
        "preprocessor": {
            "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
            "sample_rate": 16000,
            "normalize": "per_feature",
            "window_size": 0.025,
            "window_stride": 0.01,
            "window": "hann",
            "features": size.mels,
            "n_fft": 512,
            "frame_splicing": 1,
            "dither": 1e-5,
            "pad_to": 0,
            "pad_value": 0.0,
        },
        "spec_augment": {
            "_target_": f"{MODULES}.SpectrogramAugmentation",
            "freq_masks": 2,
            "time_masks": 10,
            "freq_width": 27,
            "time_width": 0.05,
        },
        "encoder": _encoder_config(size, variant),
        "decoder": {
            "_target_": f"{MODULES}.RNNTDecoder",
            "normalization_mode": None,
            "random_state_sampling": False,
            "blank_as_pad": True,
            "prednet": {"pred_hidden": size.predictor, "pred_rnn_layers": 2, "t_max": None, "dropout": 0.2},
        },
        "joint": {
            "_target_": f"{MODULES}.RNNTJoint",
            "log_softmax": None,
            "preserve_memory": False,
            "fuse_loss_wer": False,
            "fused_batch_size": -1,
            "jointnet": {"joint_hidden": size.joint, "activation": "relu", "dropout": 0.2},
        },
        "decoding": {
            "strategy": "greedy_batch",
            "greedy": {"max_symbols": 10, "use_cuda_graph_decoder": False},
            "beam": {
                "beam_size": 2,
                "return_best_hypothesis": False,
                "score_norm": True,
                "tsd_max_sym_exp": 50,
                "alsd_max_target_len": 2.0,
            },
        },
        "loss": {"loss_name": "default", "offline_loss_weight": 0.3, "streaming_loss_weight": 0.7},
        "optim": {"name": "adamw", "lr": 1e-4, "betas": [0.9, 0.98], "weight_decay": 1e-3},
    }
    if variant.prompt:
        config["model_defaults"] |= {
            "initialize_prompt_feature": True,
            "num_prompts": PROMPT_COUNT,
            "prompt_dictionary": CACHE_AWARE_PROMPT_DICTIONARY if variant.cache_contexts else PROMPT_DICTIONARY,
        }
    if variant.cache_contexts:
        config["preprocessor"] |= {"normalize": "NA", "log": True}
        config["loss"] = {"loss_name": "default", "warprnnt_numba_kwargs": {"fastemit_lambda": 5e-3, "clamp": -1.0}}
    if variant.cache_contexts and variant.prompt:
        # Nemotron 3.5 describes a CTC head that its class never builds, so there are no tensors for it.
        head = {"_target_": f"{MODULES}.ConvASRDecoder", "feat_in": None, "num_classes": -1, "vocabulary": []}
        config["aux_ctc"] = {"ctc_loss_weight": 0.1, "decoder": head}
    if durations := list(variant.durations):
        config["model_defaults"] |= {"tdt_durations": durations, "num_tdt_durations": len(durations)}
        config["joint"]["num_extra_outputs"] = len(durations)
        config["decoding"] |= {"model_type": "tdt", "durations": durations}
        config["loss"] = {"loss_name": "tdt", "tdt_kwargs": {"durations": durations, "sigma": 0.02, "omega": 0.1}}
    return config


def _encoder_config(size: Size, variant: Variant) -> dict:
    config = {
        "_target_": f"{MODULES}.ConformerEncoder",
        "feat_in": size.mels,
        "feat_out": -1,
        "n_layers": size.layers,
        "d_model": size.width,
        "subsampling": "dw_striding",
        "subsampling_factor": 8,
        "subsampling_conv_channels": size.subsampling_channels,
        "causal_downsampling": False,
        "reduction": None,
        "reduction_position": None,
        "reduction_factor": 1,
        "ff_expansion_factor": size.expansion,
        "self_attention_model": "rel_pos",
        "n_heads": size.heads,
        "att_context_size": [-1, -1],
        "att_context_style": "regular",
        "xscaling": variant.xscaling,
        "untie_biases": True,
        "pos_emb_max_len": 5000,
        "conv_kernel_size": 9,
        "conv_norm_type": "batch_norm",
        "conv_context_size": None,
        "dropout": 0.1,
        "dropout_pre_encoder": 0.1,
        "dropout_emb": 0.0,
        "dropout_att": 0.1,
        "stochastic_depth_drop_prob": 0.0,
        "stochastic_depth_mode": "linear",
        "stochastic_depth_start_layer": 1,
    }
    if not variant.use_bias:  # released configs leave the key out where it has its default
        config["use_bias"] = False
    if variant.chunk_mask:
        config |= {
            "att_context_style": "chunked_limited_with_rc",
            "att_chunk_context_size": [[70], [1, 2, 7, 13], [0, 1, 2, 3, 4, 7, 13]],
            "conv_context_style": "dcc",
        }
    if variant.cache_contexts:
        config |= {
            "causal_downsampling": True,
            "att_context_size": [list(context) for context in variant.cache_contexts],
            "att_context_style": "chunked_limited",
            "att_context_probs": None,
            "conv_norm_type": "layer_norm",
            "conv_context_size": "causal",
        }
    return config
