"""The search for the most live streams that a server keeps up with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nemotron_client.audio import Samples
from nemotron_export.progress import say
from nemotron_perf.load.paced import PacedLoad, Trial
from nemotron_perf.load.target import Target

_RESOLUTION = 0.05  # the search ends when the levels that passed and failed are this close


@dataclass(frozen=True)
class Capacity:
    """`streams` is the server's capacity only if `limit` is "too slow"; otherwise it is a lower bound."""

    latency_ms: int
    streams: int  # the most that kept up, or 0
    failed_at: int | None
    limit: str  # the verdict at `failed_at`, or "not reached"
    trials: list[Trial]

    @property
    def best(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.streams == self.streams), None)


def find_capacity(
    target: Target,
    clips: Sequence[Samples],
    latency_ms: int | None,
    *,
    seconds: float = 120,
    guess: int = 64,
    max_trials: int = 10,
    processes: int | None = None,
) -> Capacity:
    """A trial stops as soon as it has failed, so a guess that is too high costs less than one that is too low."""
    load = PacedLoad(target, clips, latency_ms, processes)
    trials: dict[int, Trial] = {}

    def keeps_up(streams: int) -> bool:
        trial = trials[streams] = load.run(streams, seconds, stop_on_failure=True)
        say(f"{streams} streams at {trial.latency_ms} ms: {trial.verdict}")
        return trial.verdict == "kept up"

    passed, failed = search(keeps_up, guess, max_trials)
    limit = trials[failed].verdict if failed else "not reached"
    return Capacity(load.point.latency_ms, passed, failed, limit, list(trials.values()))


def search(passes: Callable[[int], bool], guess: int, max_trials: int) -> tuple[int, int | None]:
    """Double, then bisect. Return the highest level that passed, or 0, and the lowest that failed."""
    passed, failed, level = 0, None, guess
    for _ in range(max_trials):
        if passes(level):
            passed = level
        else:
            failed = level
        if failed and failed - passed <= max(1, _RESOLUTION * passed):
            break
        level = (passed + failed) // 2 if failed else 2 * passed
    return passed, failed
