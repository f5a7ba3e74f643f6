"""Recognizes whole recordings without losing speech to the digital silence in them."""

from collections.abc import Iterator, Sequence

import numpy as np

from nemotron_server.engine.jobs import Job
from nemotron_server.engine.recognizer import Recognizer
from nemotron_server.engine.silence import EDGE, Stretch, after_opening_silence, fades, find_silences, is_harmful
from nemotron_server.engine.timeline import Timeline
from nemotron_server.engine.tokens import NO_TOKENS, Tokens
from nemotron_server.executors.batch import Window
from nemotron_server.units import FRAME_SAMPLES, HISTORY_FRAMES, Samples

_MARGIN = 4 * FRAME_SAMPLES  # left beside a sound that fades: cut off at its last word, it tends to gain another


def recognize_recordings(recognizer: Recognizer, jobs: Sequence[Job]) -> list[Tokens]:
    """Each job is one `whole_window`. While it gives no token, its next attempt is made."""
    results = [NO_TOKENS] * len(jobs)
    untried = {index: attempts(job.windows[0], job.keep_silence) for index, job in enumerate(jobs)}
    while due := {index: attempt for index, rest in untried.items() if (attempt := next(rest, None))}:
        decoded = recognizer.recognize([jobs[index]._replace(windows=[window]) for index, (window, _) in due.items()])
        for (index, (_, timeline)), tokens in zip(due.items(), decoded, strict=True):
            if tokens.ids:
                results[index], _, _ = timeline.settle(tokens)
                del untried[index]
    return results


def attempts(window: Window, keep_silence: bool = False) -> Iterator[tuple[Window, Timeline]]:
    """Yield the window without its harmful silence, without any, and with all, each with its timeline."""
    samples = window.samples[HISTORY_FRAMES * FRAME_SAMPLES :] if window.place else window.samples
    silences = [] if keep_silence else find_silences(samples)
    sound = len(samples) - sum(end - start for start, end in silences)
    if sound < FRAME_SAMPLES:
        return
    if window.place:
        timeline = Timeline()
        if silences and silences[0][0] == 0:
            window = after_opening_silence(window)
            timeline.add_silence(until=window.keep.start)
        yield window, timeline
        return
    for stretches in dict.fromkeys([tuple(_harmful(samples, silences, sound)), tuple(silences), ()]):
        yield _without(window, stretches) if stretches else (window, Timeline())


def _harmful(samples: Samples, silences: Sequence[Stretch], sound: int) -> Iterator[Stretch]:
    for start, end in silences:
        before, after = samples[max(0, start - EDGE) : start], samples[end : end + EDGE]
        inside = len(before) == len(after) == EDGE
        if fades(before) or fades(after):
            start, end = start + _MARGIN * bool(len(before)), end - _MARGIN * bool(len(after))
        if end > start and is_harmful(end - start, sound, inside):
            yield start, end


def _without(window: Window, stretches: Sequence[Stretch]) -> tuple[Window, Timeline]:
    timeline, pieces, resumed = Timeline(), [], 0
    for start, end in stretches:
        timeline.cut(start - timeline.removed, end - start)
        pieces.append(window.samples[resumed:start])
        resumed = end
    window = window._replace(samples=np.concatenate([*pieces, window.samples[resumed:]]))
    timeline.add_across_cuts(0, window.frames, len(window.samples))
    return window, timeline
