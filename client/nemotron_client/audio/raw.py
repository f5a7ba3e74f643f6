"""Headerless audio to 16 kHz samples, chunk by chunk."""

from functools import cache

import av
import numpy as np

from nemotron_client.audio.samples import Bytes, Resampler, Samples, checked_level, from_pcm16
from nemotron_client.protocol.options import SAMPLE_BYTES, SAMPLE_RATE, Encoding, default_sample_rate


class RawAudio:
    def __init__(self, encoding: Encoding, sample_rate: int | None) -> None:
        self._encoding = encoding
        self.sample_bytes = SAMPLE_BYTES[encoding]
        self.sample_rate = sample_rate or default_sample_rate(encoding)
        self._resampler: Resampler | None = None
        self._split_sample = b""

    def seconds(self, data: Bytes) -> float:
        return len(data) // self.sample_bytes / self.sample_rate

    def check(self, data: Bytes) -> None:
        """Raise if `push` would refuse `data`, whole or in parts."""
        if self._encoding == "pcm_f32le":
            data = self._split_sample + data
            checked_level(np.frombuffer(data, "<f4", len(data) // self.sample_bytes))

    def push(self, data: Bytes) -> Samples:
        """Return the samples that `data` completes. A chunk that is refused changes nothing."""
        if self._split_sample:
            data = self._split_sample + data
        count = len(data) // self.sample_bytes
        if self._encoding == "pcm_s16le":
            samples = from_pcm16(data, count)
        elif self._encoding == "pcm_f32le":
            samples = checked_level(np.frombuffer(data, "<f4", count))
        else:
            samples = _g711_table(self._encoding)[np.frombuffer(data, np.uint8)]
        self._split_sample = bytes(data[count * self.sample_bytes :])
        if self.sample_rate == SAMPLE_RATE or not count:
            return samples
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = self.sample_rate
        self._resampler = self._resampler or Resampler(channels=1)
        return self._resampler.push(frame)[:, 0]

    def flush(self) -> Samples:
        """Return what the resampler still holds, and start afresh."""
        resampler, self._resampler = self._resampler, None
        return resampler.push(None)[:, 0] if resampler else np.empty(0, np.float32)


@cache
def _g711_table(encoding: Encoding) -> Samples:
    codec = av.CodecContext.create(f"pcm_{encoding}", "r")
    assert isinstance(codec, av.AudioCodecContext)
    codec.sample_rate, codec.layout = 8000, "mono"
    (frame,) = codec.decode(av.Packet(bytes(range(256))))
    return frame.to_ndarray()[0].astype(np.float32) / 32768
