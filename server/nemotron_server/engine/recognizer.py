"""Audio to tokens for many jobs at once: encode all their windows in batches, then decode them together."""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, product

import numpy as np
import torch
from torch import Tensor

from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import Options
from nemotron_server.config import ModelConfig, Precision
from nemotron_server.engine.boosting import TABLE_KEYS, BoostedDecoder, BoostedSpan
from nemotron_server.engine.decoding import NO_BIAS, GreedyDecoder, Span
from nemotron_server.engine.jobs import Job, Wave, waves
from nemotron_server.engine.phrases import PhraseCompiler
from nemotron_server.engine.scripts import Scripts
from nemotron_server.engine.tokens import Tokens
from nemotron_server.executors.base import Executor, frame_budget, slice_frames
from nemotron_server.executors.batch import Window, expand_runs
from nemotron_server.executors.cuda import Mark


def require_finite(tokens: Tokens) -> Tokens:
    """An overflow in the network decodes to nonsense, which must not pass for a transcript."""
    if math.isnan(sum(tokens.confidences)):
        raise AsrError("the model overflowed on this audio; export it with --precision bf16 or fp32")
    return tokens


def wave_frames(device: torch.device) -> int:
    """Decoding takes as many steps as its longest sequence needs, so it pays to decode several batches at once."""
    return 4 * frame_budget(device)


class Recognizer:
    def __init__(self, config: ModelConfig, executor: Executor, precision: Precision) -> None:
        self.config, self.executor, self.precision = config, executor, precision
        self._wave_frames = wave_frames(executor.device)
        self.slice_frames = slice_frames(executor.device)
        self.decoder = GreedyDecoder(config, executor, self._wave_frames)
        self.phrases = PhraseCompiler(config.pieces)
        self.scripts = Scripts(config)
        uses = product(self.scripts.by_name.values(), (False, True))
        self._script_biases = {(script, insist): self.decoder.add_bias(script.bias(insist)) for script, insist in uses}
        self._encoding, self._decoding = threading.Lock(), threading.Lock()  # each guards a lane and its buffers

    @cached_property
    def boosted_decoder(self) -> BoostedDecoder:
        """Made at first use, so that a server that never boosts has neither its table nor its graphs."""
        return self.new_boosted_decoder(TABLE_KEYS)

    def new_boosted_decoder(self, table_keys: int) -> BoostedDecoder:
        spellings = self.phrases.spellings
        return BoostedDecoder(self.config, self.executor, self.decoder, spellings, self._wave_frames, table_keys)

    def script_bias(self, options: Options, insist: bool) -> int:
        """Return the `Job.bias` for the script of a request's language."""
        script = self.scripts.of_request(options)
        return self._script_biases[script, insist] if script else NO_BIAS

    def recognize(self, jobs: Sequence[Job]) -> list[Tokens]:
        """Two threads may call this, if their jobs share no stream. One's are encoded while the other's are decoded."""
        return self.start(jobs)()

    def start(self, jobs: Sequence[Job]) -> Callable[[], list[Tokens]]:
        """Give the device its work, and return the call that waits for the tokens. The host is free in between."""
        results: list[Tokens] = []
        started: deque[tuple[Mark, Tensor, Wave]] = deque()
        with self._encoding:
            for wave in waves(jobs, self._wave_frames):
                if len(started) == 2:  # on a GPU, this runs while the later wave is being encoded
                    results += self._decode_after(*started.popleft())
                frames = self.encode(wave.windows())
                started.append((self.executor.encoder.lane.mark(), frames, wave))
        return lambda: results + [tokens for wave in started for tokens in self._decode_after(*wave)]

    def encode(self, windows: Sequence[Window]) -> Tensor:
        """Start encoding on the encoder's lane. Returns the windows' kept frames in order, [n, joint width]."""
        encoder, device = self.executor.encoder, self.executor.device
        kept = [window.kept_frames for window in windows]
        targets = np.array([0, *accumulate(map(len, kept))])
        with encoder.lane.active():
            frames = torch.empty(int(targets[-1]), self.config.joint_width, device=device)
            for batch in encoder.plan([window.frames for window in windows]):
                rows, starts = encoder.encode([windows[index] for index in batch])
                sources = [start + kept[index].start for start, index in zip(starts, batch, strict=False)]
                moves = torch.from_numpy(expand_runs(np.array([sources, targets[batch]]), np.diff(targets)[batch]))
                moves = moves.pin_memory().to(device, non_blocking=True) if rows.is_cuda else moves
                frames.index_copy_(0, moves[1], rows[moves[0]])
        return frames

    def _decode_after(self, encoded: Mark, frames: Tensor, wave: Wave) -> list[Tokens]:
        """Jobs with phrases are a batch of their own, so that the others run none of the boosted step."""
        boosts = np.array([job.phrases is not None for job in wave.jobs])
        with self._decoding:
            self.decoder.lane.follow(encoded)
            if not boosts.any():
                return self._decode_plain(frames, wave)
            plain = iter(() if boosts.all() else self._decode_plain(frames, wave.only(~boosts)))
            boosted = iter(self._decode_boosted(frames, wave.only(boosts)))
        return [next(boosted if job.phrases else plain) for job in wave.jobs]

    def _decode_plain(self, frames: Tensor, wave: Wave) -> list[Tokens]:
        heard = self.decoder.emit(frames, wave.spans)
        return heard.split(wave.peeked(lambda beyond: self.decoder.emit(frames, beyond.spans).split_ids()))

    def _decode_boosted(self, frames: Tensor, wave: Wave) -> list[Tokens]:
        def decode(part: Wave, paused: bool) -> list[Tokens]:
            spans = [
                BoostedSpan(Span(*span), job.phrases, job.pauses if paused else ())
                for span, job in zip(part.spans.tolist(), part.jobs, strict=True)
                if job.phrases
            ]
            return self.boosted_decoder.decode(frames, spans)

        heard = decode(wave, True)
        peeked = wave.peeked(lambda beyond: [tokens.ids for tokens in decode(beyond, False)])
        return [tokens._replace(peeked=ids) for tokens, ids in zip(heard, peeked, strict=True)]
