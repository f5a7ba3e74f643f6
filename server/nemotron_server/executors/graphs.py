"""The three ONNX graphs: their tensors, and an executor over any runtime that can run them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Protocol

import torch
from torch import Tensor

from nemotron_server.config import ModelConfig
from nemotron_server.executors.base import Executor
from nemotron_server.executors.padded import PaddedEncoder
from nemotron_server.features import MelFeatures
from nemotron_server.units import MELS_PER_FRAME, ceil_div

GraphName = Literal["encoder", "decoder", "joint"]

INPUTS: dict[GraphName, tuple[str, ...]] = {
    "encoder": ("features", "lengths", "context", "language"),  # a model without prompts has no `language`
    "decoder": ("labels", "memory"),
    "joint": ("frames", "predicted"),
}
OUTPUTS: dict[GraphName, tuple[str, ...]] = {
    "encoder": ("frames",),
    "decoder": ("predicted", "next_memory"),
    "joint": ("logits",),
}


class Session(Protocol):
    def run(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
        """Fill `outputs`, in order with the work on the current stream. All tensors are contiguous."""


def graph_executor(
    config: ModelConfig,
    features: MelFeatures,
    open_session: Callable[[GraphName], Session],
    device: torch.device,
    capturable: bool,
) -> Executor:
    sessions = {name: open_session(name) for name in INPUTS}

    def run(name: GraphName, inputs: Sequence[Tensor], *shapes: Sequence[int]) -> list[Tensor]:
        outputs = [torch.empty(tuple(shape), device=device) for shape in shapes]
        named = {key: tensor.contiguous() for key, tensor in zip(INPUTS[name], inputs, strict=False)}
        sessions[name].run(named, dict(zip(OUTPUTS[name], outputs, strict=True)))
        return outputs

    def encode(*inputs: Tensor) -> Tensor:
        count, mel_frames, _ = inputs[0].shape
        return run("encoder", inputs, (count, ceil_div(mel_frames, MELS_PER_FRAME), config.joint_width))[0]

    def predict(labels: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        predicted, memory = run("decoder", (labels, memory), (len(labels), config.joint_width), memory.shape)
        return predicted, memory

    def join(frames: Tensor, predicted: Tensor) -> Tensor:
        return run("joint", (frames, predicted), (*frames.shape[:2], config.joint_outputs))[0]

    return Executor(device, PaddedEncoder(config, features, encode, device), predict, join, capturable)
