"""How a batch of windows is laid out in memory: one flat run of audio, and one row of the encoder per 80 ms frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nemotron_client.options import Context
from nemotron_server.units import FFT_SAMPLES, FRAME_SAMPLES, HOP_SAMPLES, MAX_PASS_FRAMES, Samples, frame_count

FULL_ATTENTION = Context(0, MAX_PASS_FRAMES, 0)
LEAD_SAMPLES = FFT_SAMPLES // 2  # zeros before each window, so that the STFT is centred


class Window(NamedTuple):
    """One encoder pass: a recording, a piece of one, or a streaming step with its context on both sides."""

    samples: Samples
    prompt: int = 0
    mask: Context = FULL_ATTENTION
    keep: slice = slice(None)  # the frames to decode

    @property
    def frames(self) -> int:
        return frame_count(len(self.samples))


def audio_size(rows: int, slots: int) -> int:
    """Samples in a packed batch. Each window has a spare frame of zeros, so no STFT frame reads a neighbour."""
    return (rows + slots) * FRAME_SAMPLES + FFT_SAMPLES


def pack(windows: Sequence[Window], starts: Sequence[int], slots: int, pinned: bool) -> tuple[Tensor, Tensor]:
    """Return the host's audio and table for `Layout`.

    Window i takes rows starts[i] to starts[i + 1]. The table has `slots` entries, the spare ones being empty windows.
    """
    audio = torch.empty(audio_size(starts[-1], len(windows)), pin_memory=pinned)
    table = torch.empty((slots, 6), dtype=torch.int32, pin_memory=pinned)
    flat, entries = audio.numpy(), table.numpy()
    filled = 0
    for index, window in enumerate(windows):
        first = (starts[index] + index) * FRAME_SAMPLES + LEAD_SAMPLES
        flat[filled:first] = 0
        filled = first + len(window.samples)
        flat[first:filled] = window.samples
    flat[filled:] = 0
    rows = [(start, len(w.samples), w.prompt, *w.mask) for start, w in zip(starts, windows, strict=False)]
    entries[: len(rows)] = np.reshape(rows, (-1, 6))
    entries[len(rows) :] = (starts[-1], 0, 0, *FULL_ATTENTION)
    return audio, table


class Layout:
    """A packed table, unfolded on the device in shapes that depend only on `rows` and the table's size."""

    def __init__(self, table: Tensor, rows: int) -> None:
        self.rows = rows
        # By window:
        self.starts, self.sample_counts, self.prompts = table[:, :3].T.contiguous()
        self.masks = table[:, 3:]
        self.mel_lengths = self.sample_counts // HOP_SAMPLES
        self.frame_lengths = frame_count(self.sample_counts)
        # By row:
        row = torch.arange(rows, dtype=torch.int32, device=table.device)
        self.owners = torch.searchsorted(self.starts, row, right=True) - 1
        self.times = row - self.starts[self.owners]  # frames from the start of the row's window
