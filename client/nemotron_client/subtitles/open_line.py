"""The words of a stream that are in no segment yet, timed well enough for subtitles if the stream is cut off."""

from itertools import accumulate, pairwise

from nemotron_client.protocol.results import Segment, Update, Word
from nemotron_client.sdk.open_segment import open_text


class OpenLine:
    def __init__(self) -> None:
        self.settled = ""
        self._shown = ""  # with the tentative words
        self._start = self._end = 0.0

    def advance(self, update: Update) -> Segment | None:
        """The server times words only as their segment closes, so these share the time in which they appeared."""
        self.settled = open_text(self.settled, update)
        shown = (self.settled + update.tentative).strip()
        if update.segments:
            self._start = update.segments[-1].end
        if not shown:
            self._start = update.audio_end
        if shown != self._shown or update.segments:
            self._shown, self._end = shown, update.audio_end
        if not (texts := shown.split()):
            return None
        pace = (self._end - self._start) / sum(map(len, texts))
        times = pairwise(self._start + pace * letters for letters in accumulate(map(len, texts), initial=0))
        words = tuple(Word(text, start, end, 0.0) for text, (start, end) in zip(texts, times, strict=True))
        return Segment(self._start, self._end, shown, words)
