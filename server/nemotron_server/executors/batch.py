"""How a batch of windows is laid out in memory: one flat run of audio, and one row of the encoder per 80 ms frame."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nemotron_client.protocol.options import Context
from nemotron_server.config import ModelConfig
from nemotron_server.units import (
    FFT_SAMPLES,
    FRAME_SAMPLES,
    HISTORY_FRAMES,
    HISTORY_SAMPLES,
    HOP_SAMPLES,
    MAX_PASS_FRAMES,
    Samples,
    frame_count,
)

FULL_ATTENTION = Context(0, MAX_PASS_FRAMES, 0)
LEAD_SAMPLES = FFT_SAMPLES // 2  # zeros before each window, so that the STFT is centred
# Each window's audio gets this many frames more than it has rows. That holds a causal window's history, and in any
# window leaves enough zeros that no STFT frame reads a neighbour.
SPARE_FRAMES = HISTORY_FRAMES

# Rows of the decoder's state table and of the encoder's caches. START is never written, and DISCARD never read.
START, DISCARD, FIRST_SLOT = 0, 1, 2


_frames = lru_cache(maxsize=1024)(frame_count)  # asked several times for each window, nearly always of the same sizes


class Place(NamedTuple):
    """Where a cache-aware window stands: its stream's slot, and the frames encoded before it."""

    slot: int = DISCARD
    position: int = 0


class Source(NamedTuple):
    """Where in a buffered stream some samples lie, so that a device which holds part of them need not be sent it."""

    samples: Samples  # a window that is given others no longer has this source
    slot: int
    take: object  # the same for as long as the stream's audio is only added to
    first_frame: int


class Window(NamedTuple):
    """One encoder pass: a recording, a piece of one, or a streaming step."""

    samples: Samples  # with a `place`, these begin HISTORY_FRAMES before the first frame
    prompt: int = 0
    mask: Context = FULL_ATTENTION
    keep: slice = slice(None)  # the frames to decode
    place: Place | None = None  # for cache-aware models only
    source: Source | None = None

    @property
    def frames(self) -> int:
        return _frames(len(self.samples), self.place is not None)

    @property
    def kept_frames(self) -> range:
        return range(self.frames)[self.keep]


def whole_window(
    config: ModelConfig, samples: Samples, prompt: int = 0, mask: Context | None = None, padded: bool = False
) -> Window:
    """The window of an utterance that is encoded in one pass.

    `padded` samples begin with HISTORY_SAMPLES zeros that are no part of it, which spares a cache-aware model a copy.
    """
    if not config.cache_aware:
        return Window(samples[HISTORY_SAMPLES:] if padded else samples, prompt, mask or FULL_ATTENTION)
    if not padded:
        samples = np.concatenate([np.zeros(HISTORY_SAMPLES, np.float32), samples])
    return Window(samples, prompt, mask or config.cached_masks[0], place=Place())


def audio_size(rows: int, entries: int) -> int:
    return (rows + SPARE_FRAMES * entries) * FRAME_SAMPLES + FFT_SAMPLES


def pack(windows: Sequence[Window], starts: Sequence[int], entries: int, pinned: bool) -> tuple[Tensor, Tensor]:
    """Return the host's audio and table for `Layout`. Window i takes rows starts[i] to starts[i + 1]."""
    audio = torch.empty(audio_size(starts[-1], len(windows)), pin_memory=pinned)
    pack_audio(windows, starts, audio)
    return audio, pack_table(windows, starts, entries, pinned)


def pack_audio(windows: Sequence[Window], starts: Sequence[int], audio: Tensor, known: Sequence[int] = ()) -> None:
    """Write all of `audio`, which has the batch's `audio_size`, except so many `known` frames of each window."""
    flat, filled = audio.numpy(), 0
    for index, window in enumerate(windows):
        first = (starts[index] + SPARE_FRAMES * index) * FRAME_SAMPLES + LEAD_SAMPLES
        flat[filled:first] = 0
        filled = first + len(window.samples)
        skipped = known[index] * FRAME_SAMPLES if known else 0
        flat[first + skipped : filled] = window.samples[skipped:]
    flat[filled:] = 0


def pack_table(windows: Sequence[Window], starts: Sequence[int], entries: int, pinned: bool) -> Tensor:
    """The table has `entries` entries, the spare ones being empty windows."""
    nowhere = Place()
    rows = [
        (start, len(window.samples), window.prompt, *(window.place or nowhere), *window.mask)
        for start, window in zip(starts, windows, strict=False)
    ]
    rows.append((starts[-1], 0, 0, *nowhere, *FULL_ATTENTION))
    table = torch.empty((entries, len(rows[0])), dtype=torch.int32, pin_memory=pinned)
    np.take(int_table(rows).astype(np.int32), np.arange(entries), axis=0, out=table.numpy(), mode="clip")
    return table


def int_table(rows: Sequence[tuple[int, ...]]) -> NDArray[np.int64]:
    """As `np.array`, which is several times slower on tuples."""
    return np.fromiter(chain.from_iterable(rows), np.int64, len(rows) * len(rows[0])).reshape(len(rows), -1)


def expand_runs(firsts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """List every index of runs that begin at `firsts` [k, runs], as [k, total length]."""
    return np.repeat(firsts - (lengths.cumsum() - lengths), lengths, axis=1) + np.arange(lengths.sum())


class Layout:
    """A packed table, unfolded on the device in shapes that depend only on `rows` and the table's size."""

    def __init__(self, table: Tensor, rows: int, causal: bool) -> None:
        self.rows, self.causal = rows, causal
        # By window:
        self.starts, self.sample_counts, self.prompts, self.slots, self.positions = table[:, :5].T.contiguous()
        self.masks = table[:, 5:].clone(memory_format=torch.contiguous_format)  # TensorRT needs aligned inputs
        self.mel_lengths = self.sample_counts // HOP_SAMPLES
        self.frame_lengths = frame_count(self.sample_counts, causal).clamp(min=0)
        # In frames of audio, which count the spare ones:
        self.audio_starts = self.starts + SPARE_FRAMES * torch.arange(len(table), device=table.device).int()
        # By row:
        self.owners, self.times = locate(self.starts, rows)


def locate(starts: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each of `count` items in runs that begin at `starts`, return its run and its index within that run."""
    items = torch.arange(count, dtype=torch.int32, device=starts.device)
    owners = torch.searchsorted(starts, items, right=True) - 1
    return owners, items - starts[owners]
