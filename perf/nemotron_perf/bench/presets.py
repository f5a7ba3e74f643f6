"""The levels of load worth trying on each class of hardware. They are places to look, not expected results."""

from typing import NamedTuple


class Preset(NamedTuple):
    concurrency: tuple[int, ...]
    chunk_rates: tuple[int, ...]  # a second; a step costs about the same at every latency, and a stream does not

    def streams(self, step_ms: int) -> list[int]:
        return sorted({max(1, round(rate * step_ms / 1000)) for rate in self.chunk_rates})


PRESETS = {
    "cpu": Preset((1, 2, 4, 8), (1, 2, 4, 8, 16, 32)),
    "ampere": Preset((1, 4, 16, 64, 128, 256), (50, 200, 400, 800, 1600, 3200, 6400)),
    "hopper": Preset((1, 8, 32, 128, 256, 512), (100, 400, 1600, 3200, 6400, 12800)),
    "blackwell": Preset((1, 8, 32, 128, 512, 1024), (100, 800, 3200, 6400, 12800, 19200)),
}


def preset_for(compute_capability: str | None) -> str:
    """Ada and older cards share Ampere's levels."""
    if compute_capability is None:
        return "cpu"
    major = int(compute_capability.partition(".")[0])
    return "blackwell" if major >= 10 else "hopper" if major == 9 else "ampere"
