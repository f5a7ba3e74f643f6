"""How many streams a device keeps on time, and so what share of an instance a stream takes."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from nemotron_client.protocol.options import Context
from nemotron_server.config import ModelConfig
from nemotron_server.streaming.latencies import latencies_of
from nemotron_server.streaming.pace import step_frames

AUTO = "auto"  # as max_streams: admit by the capacity that was measured
DEFAULT_GPU_SLOTS = 512
WHOLE = 10**9  # shares are whole numbers, so that their sum never drifts
_MOST_SLOTS = 8192  # an eighth of the sequences that Triton is told to hold


@dataclass(frozen=True)
class Capacity:
    config: ModelConfig
    streams: dict[int, int]  # by latency in ms, were all streams at that one
    without_left: dict[int, int] = field(default_factory=dict)  # the same for buffered streams with no left context
    instances: int = 1  # on the device, each with an equal part of it

    @classmethod
    def read(cls, config: ModelConfig, path: Path) -> Self:
        stored = json.loads(path.read_bytes())
        without_left = {int(ms): count for ms, count in stored.pop("without_left", {}).items()}
        return cls(config, {int(ms): count for ms, count in stored.items()}, without_left)

    def write(self, path: Path) -> None:
        stored = self.streams | {"without_left": self.without_left}
        (staged := path.with_suffix(".new")).write_text(json.dumps(stored), encoding="utf-8")
        staged.replace(path)

    @property
    def slots(self) -> int:
        """A cache-aware stream's slot takes megabytes of the GPU from the start, and a buffered one's half of one."""
        if self.config.cache_aware:
            return DEFAULT_GPU_SLOTS
        return min(max(DEFAULT_GPU_SLOTS, max(self.streams.values()) // self.instances), _MOST_SLOTS)

    def share(self, context: Context) -> int:
        """Another context is priced from the listed one whose step is nearest in length, by its steps a second and
        the frames in each. Some of a step's cost is fixed, so a smaller window lies between the two that were timed."""
        latency, listed = min(
            latencies_of(self.config).items(),
            key=lambda entry: (abs(entry[1].chunk - context.chunk), abs(entry[1].right - context.right)),
        )
        frames, listed_frames = (step_frames(self.config, each) for each in (context, listed))
        steps = max(1.0, frames / listed_frames)  # of the listed kind, that one of these costs
        if frames < listed_frames and latency in self.without_left:
            least = min(1.0, self.streams[latency] / self.without_left[latency])
            steps = float(np.interp(frames, (listed_frames - listed.left, listed_frames), (least, 1.0)))
        return int(WHOLE * self.instances * steps * listed.chunk / context.chunk / self.streams[latency])
