"""Decides, frame by frame and so alike at every latency and packet size, when a live speaker has stopped."""

from collections.abc import Sequence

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

    def hears_endpoint(self, powers: Sequence[float], tokenless: int, sentence_ended: bool) -> bool:
        """Take the powers of the frames up to the next token, and the time since the last token ended."""
        silence, loudest, quiet, heard = self._silence, self._loudest, self._quiet, False
        for power in powers:
            loudest *= _FORGETTING
            if power > loudest:
                loudest = power
            quiet = 0 if power > loudest * _QUIET else quiet + FRAME_SAMPLES
            tokenless += FRAME_SAMPLES
            if tokenless >= silence and (sentence_ended or quiet >= silence or tokenless >= silence + _NOISY_WAIT):
                heard = True
        self._loudest, self._quiet = loudest, quiet
        return heard
