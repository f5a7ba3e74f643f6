"""Decides, frame by frame and so alike at every latency and packet size, when a live speaker has stopped."""

from nemotron_client.options import SAMPLE_RATE
from nemotron_server.units import FRAME_SAMPLES

_QUIET = 10 ** (-18 / 10)  # of the loudest recent frame's power; relative, because real speech comes at any level
_FORGETTING = 10 ** (-1 / 10 * FRAME_SAMPLES / SAMPLE_RATE)  # that frame fades by 1 dB a second
_NOISY_WAIT = 2 * SAMPLE_RATE


class Endpointer:
    """A closed segment cannot be amended, and while there is sound the model may still owe the end of a word.

    So a gap in the tokens is an endpoint if the audio was quiet too, if a sentence has ended, or if it lasts 2 s more.
    """

    def __init__(self, silence: int) -> None:
        self._silence = silence  # samples, as are the other durations
        self._loudest, self._quiet = 0.0, 0

    def is_endpoint(self, power: float, tokenless: int, sentence_ended: bool) -> bool:
        """Take the next frame's power, and the time from the last token to that frame's end."""
        self._loudest = max(power, self._loudest * _FORGETTING)
        self._quiet = 0 if power > self._loudest * _QUIET else self._quiet + FRAME_SAMPLES
        return tokenless >= self._silence + (0 if sentence_ended or self._quiet >= self._silence else _NOISY_WAIT)
