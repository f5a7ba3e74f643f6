"""Rewrites a checkpoint's tensors as the network's, doing once whatever does not depend on the audio."""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from nemotron_export.checkpoints.checkpoint import Checkpoint
from nemotron_server.config import ModelConfig
from nemotron_server.network.encoder import SUBSAMPLER_HEADROOM
from nemotron_server.units import MAX_PASS_FRAMES

Weights = Iterator[tuple[str, Tensor]]
_BATCH_NORM_EPS = 1e-5


def fold(checkpoint: Checkpoint) -> dict[str, Tensor]:
    config, tensors = checkpoint.config, checkpoint.tensors
    parts = {
        "encoder.subsampler.": _subsampler(config, _under(tensors, "encoder.pre_encode.")),
        "encoder.head.": _head(config, tensors),
        "decoder.": _predictor(config, tensors),
        "joint.": _copy(tensors, "joint.joint_net.2", "out"),
    }
    offsets = _offset_encodings(config.width, config.cached_frames)
    for index in range(config.layers):
        layer = f"encoder.layers.{index}."
        parts[layer] = _layer(config, _under(tensors, layer), offsets)
    return {prefix + name: tensor.contiguous() for prefix, part in parts.items() for name, tensor in part}


def _under(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _copy(tensors: Mapping[str, Tensor], source: str, target: str, scale: float = 1.0) -> Weights:
    """Rename a weight and its bias, if it has one. A 1x1 convolution becomes a matrix."""
    for kind, tensor in _under(tensors, f"{source}.").items():
        tensor = tensor.flatten(1) if tensor.dim() > 2 and tensor.shape[-1] == 1 else tensor
        yield f"{target}.{kind}", tensor if scale == 1.0 else tensor * scale


def _subsampler(config: ModelConfig, tensors: Mapping[str, Tensor]) -> Weights:
    for index, name in {0: "first", 2: "depthwise1", 3: "pointwise1", 5: "depthwise2", 6: "pointwise2"}.items():
        yield from _copy(tensors, f"conv.{index}", name)
    by_bin = tensors["out.weight"].unflatten(1, (config.subsampler_channels, -1)).transpose(1, 2).flatten(1)
    yield "out.weight", by_bin / SUBSAMPLER_HEADROOM
    yield "out.bias", tensors["out.bias"] / SUBSAMPLER_HEADROOM


def _offset_encodings(width: int, cached: int) -> Tensor:
    """Sines and cosines, interleaved, of every offset from a key to its query, the largest first."""
    offsets = torch.arange(cached + MAX_PASS_FRAMES - 1, -MAX_PASS_FRAMES - 1, -1, dtype=torch.float32)
    angles = offsets[:, None] * torch.exp(torch.arange(0, width, 2, dtype=torch.float32) * -(math.log(10_000) / width))
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)


def _layer(config: ModelConfig, tensors: Mapping[str, Tensor], offsets: Tensor) -> Weights:
    for block in ("feed_forward1", "feed_forward2"):
        yield from _copy(tensors, f"norm_{block}", f"norm_{block}")
        yield from _copy(tensors, f"{block}.linear1", f"{block}.expand")
        yield from _copy(tensors, f"{block}.linear2", f"{block}.out", 0.5)
    yield from _copy(tensors, "norm_self_att", "norm_attention")
    yield from _copy(tensors, "norm_conv", "norm_convolution")
    yield from _copy(tensors, "norm_out", "norm_out")

    scale = (config.width // config.heads) ** -0.5
    for kind in ("weight", "bias") if config.attention_bias else ("weight",):
        query, key, value = (tensors[f"self_attn.linear_{part}.{kind}"] for part in "qkv")
        yield f"attention.qkv.{kind}", torch.cat([query * scale, key, value])
    yield "attention.content_bias", tensors["self_attn.pos_bias_u"] * scale
    yield "attention.position_bias", tensors["self_attn.pos_bias_v"] * scale
    positions = offsets @ tensors["self_attn.linear_pos.weight"].T
    yield "attention.positions", positions.unflatten(1, (config.heads, -1)).transpose(0, 1)
    yield from _copy(tensors, "self_attn.linear_out", "attention.out")

    yield from _copy(tensors, "conv.pointwise_conv1", "convolution.expand")
    taps = tensors["conv.depthwise_conv.weight"][:, 0].T
    shift = tensors.get("conv.depthwise_conv.bias", torch.zeros(config.width))
    if config.cache_aware:
        yield from _copy(tensors, "conv.batch_norm", "convolution.norm")
    else:
        norm = _under(tensors, "conv.batch_norm.")
        gain = norm["weight"] / (norm["running_var"] + _BATCH_NORM_EPS).sqrt()
        taps, shift = taps * gain, (shift - norm["running_mean"]) * gain + norm["bias"]
    yield "convolution.taps", taps
    yield "convolution.shift", shift
    yield from _copy(tensors, "conv.pointwise_conv2", "convolution.out")


def _head(config: ModelConfig, tensors: Mapping[str, Tensor]) -> Weights:
    if not config.prompt_slots:
        yield from _copy(tensors, "joint.enc", "out")
        return
    # The one-hot picks a column of the first layer, which makes that column a bias. Two linear maps then follow.
    audio, language = tensors["prompt_kernel.0.weight"].split([config.width, config.prompt_slots], dim=1)
    yield "hidden.weight", audio
    yield "language_bias", language.T + tensors["prompt_kernel.0.bias"]
    projection = tensors["joint.enc.weight"].double()
    yield "out.weight", (projection @ tensors["prompt_kernel.2.weight"].double()).float()
    yield "out.bias", (projection @ tensors["prompt_kernel.2.bias"].double()).float() + tensors["joint.enc.bias"]


def _predictor(config: ModelConfig, tensors: Mapping[str, Tensor]) -> Weights:
    embedding = tensors["decoder.prediction.embed.weight"]
    yield "embedding.weight", embedding
    lstm = _under(tensors, "decoder.prediction.dec_rnn.lstm.")
    for index in range(config.predictor_layers):
        yield f"gates.{index}.weight", torch.cat([lstm[f"weight_ih_l{index}"], lstm[f"weight_hh_l{index}"]], dim=1)
        yield f"gates.{index}.bias", lstm[f"bias_ih_l{index}"] + lstm[f"bias_hh_l{index}"]
    yield from _copy(tensors, "joint.pred", "out")
