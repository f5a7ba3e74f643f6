"""What the decoder gives for one sequence. The front end writes text from it, and loads no torch."""

from collections.abc import Sequence
from typing import NamedTuple


class Tokens(NamedTuple):
    ids: list[int]
    frames: list[int]  # from the start of the span
    durations: list[int]  # in frames; zero for RNNT
    confidences: list[float]  # NeMo's max_prob
    peeked: Sequence[int] = ()  # ids that would follow, from frames that a later step decodes for good
    held: Sequence[int] = ()  # the last frames, if boosting left them undecided; the next span's count from them

    def no_later_than(self, last_frame: int) -> "Tokens":
        """What is written in the silence that is added after the audio belongs to its end."""
        return self._replace(frames=[min(frame, last_frame) for frame in self.frames])


NO_TOKENS = Tokens([], [], [], [])
