"""Feeds an encoder that takes padded batches: an ONNX graph, an engine, or the plain network."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from nemotron_server.batch import Layout, Window, pack
from nemotron_server.config import ModelConfig
from nemotron_server.cuda import Lane
from nemotron_server.executors.base import frame_budget
from nemotron_server.features import MelFeatures
from nemotron_server.units import MAX_PASS_FRAMES

# The longest window in each class of batch; TensorRT has a profile for each. The first holds all six latency presets.
LENGTH_CLASSES = (96, 256, MAX_PASS_FRAMES)


class PaddedEncoder:
    def __init__(
        self, config: ModelConfig, features: MelFeatures, encoder: Callable[..., Tensor], device: torch.device
    ) -> None:
        self.lane = Lane(device)
        self._config, self._features, self._encoder, self._device = config, features, encoder, device
        # A batch ends once its padding would cost more than starting another, which is about this many frames' work.
        self._max_padding = 768 if device.type == "cuda" else 16

    def plan(self, frames: Sequence[int]) -> list[list[int]]:
        batches: list[list[int]] = []
        room = padding = longest = 0
        for index in sorted(range(len(frames)), key=frames.__getitem__, reverse=True):
            padding += longest - frames[index]
            if not room or padding > self._max_padding:
                longest, padding = frames[index], 0
                room = frame_budget(self._device) // next(limit for limit in LENGTH_CLASSES if limit >= longest)
                batches.append([])
            batches[-1].append(index)
            room -= 1
        return batches

    def encode(self, windows: Sequence[Window]) -> tuple[Tensor, Sequence[int]]:
        count, longest = len(windows), max(window.frames for window in windows)
        starts = range(0, (count + 1) * longest, longest)
        packed = pack(windows, starts, count, pinned=self._device.type == "cuda")
        audio, table = (tensor.to(self._device, non_blocking=True) for tensor in packed)
        layout = Layout(table, count * longest)
        features = self._features(audio, layout).view(count, -1, self._config.mels)
        inputs = [features, layout.mel_lengths, layout.masks.contiguous()]
        if self._config.prompt_slots:
            inputs.append(F.one_hot(layout.prompts.long(), self._config.prompt_slots).float())
        return self._encoder(*inputs).flatten(0, 1), starts
