"""Live chunks first, and backlogs in slices: counted in frames encoded, on a clock that the tests move."""

import json
import threading
from concurrent.futures import Future

import numpy as np
import pytest

from nemotron_client.protocol.errors import AsrError, InvalidArgumentError, Reason, UnavailableError
from nemotron_client.protocol.options import Options
from nemotron_export.speech import read_clip
from nemotron_server.streaming import scheduler
from nemotron_server.streaming.pool import Chunk, StreamPool
from nemotron_server.streaming.scheduler import Scheduler, SliceSize
from nemotron_server.streaming.turns import Turns
from support.nemo_cases import pcm, source
from support.stock_client import text, timed_words

SPEECH = pcm(read_clip("en-dashwood"))
FRAME_BYTES, SLICE = 2560, 96


class Rig:
    def __init__(self, name, frame_seconds=0.0, most=SLICE):
        self.now, self.encoded = 0.0, []  # the frames of each call to the encoder
        self.recognizer = source(name).plain_recognizer(slots=8)
        encode, self.frame_seconds = self.recognizer.encode, frame_seconds

        def counted(windows):
            self.encoded.append(sum(window.frames for window in windows))
            self.now += self.encoded[-1] * self.frame_seconds
            return encode(windows)

        self.recognizer.encode = counted
        self.pool = StreamPool(self.recognizer, Options(), 8, idle_seconds=60, clock=lambda: self.now)
        self.scheduler = Scheduler(self.pool, SliceSize(SLICE, most), lambda e: AsrError(repr(e)), lambda: self.now)

    def send(self, stream_id, audio=b"", start=False, end=False, **options):
        return self.scheduler.step([Chunk(stream_id, audio, json.dumps(options), start, end)])[0]

    def finish(self, *answers):
        while self.scheduler.backlogs:
            self.scheduler.work_off_slice()
        return [answer.result(0) if isinstance(answer, Future) else answer for answer in answers]


@pytest.fixture
def rig():
    return Rig("cached")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("unified", {"latency_ms": 560, "endpoint_ms": 240}),
        ("unified", {"context": "20,3,2", "sample_rate": 22_050, "collapse_repeats": True}),
        ("cached", {"latency_ms": 80, "endpoint_ms": 240}),
    ],
)
def test_a_backlogs_answers_are_those_of_its_chunks_heard_whole(name, options):
    rig, audio = Rig(name), SPEECH[:96_000] + bytes(38_401) + b"\0" + SPEECH[96_000:]
    chunks = [
        Chunk(1, audio[:150_001], json.dumps(options), start=True),
        Chunk(1, audio[150_001:170_000], '{"finalize": true}'),
        Chunk(1, b""),
        Chunk(1, audio + audio, end=True),
    ]
    sliced = rig.finish(*(rig.scheduler.step([chunk])[0] for chunk in chunks))
    assert len(rig.encoded) > 3 and max(rig.encoded) <= 2 * SLICE  # the end of a sound adds a window
    whole = [rig.pool.step([chunk])[0] for chunk in chunks]
    assert timed_words(sliced) == timed_words(whole) and text(sliced) != ""
    assert [answer | {"segments": None} for answer in sliced] == [answer | {"segments": None} for answer in whole]
    assert rig.pool.open_streams == 0


def test_however_many_backlogs_there_are_a_slice_is_one_window_and_a_live_chunk_has_only_its_own():
    rig = Rig("unified")
    rig.send("live", start=True, latency_ms=160)
    backlogs = [rig.send(index, SPEECH[: 8 * FRAME_BYTES], True, True, context="255,1,0") for index in range(7)]
    assert not rig.encoded
    turns = 0
    while rig.scheduler.backlogs:
        rig.scheduler.work_off_slice()
        rig.now, turns = rig.now + 0.08, turns + 1
        assert rig.send("live", SPEECH[:FRAME_BYTES])["audio_end"] == pytest.approx(rig.now)
    assert turns == 7 * 8
    assert max(rig.encoded) <= 72
    assert all(answer["audio_end"] == 0.64 for answer in rig.finish(*backlogs))


@pytest.mark.parametrize(
    ("frame_seconds", "windows"), [(1e-2, 2), (1e-4, 4), (1e-6, 9)], ids=["slow", "quick", "instant"]
)
def test_a_slice_grows_only_while_it_takes_under_20_ms_and_up_to_a_limit(frame_seconds, windows):
    rig = Rig("unified", frame_seconds, most=400)
    rig.finish(rig.send(1, SPEECH, start=True, context="40,1,1", recover=False))
    assert rig.encoded[0] <= SLICE and max(rig.encoded) <= 400
    assert rig.encoded[-2] == windows * 42  # by then the left context is full


@pytest.mark.parametrize(("live", "backlogs", "slices"), [(1, 7, 1), (7, 1, 1), (2, 6, 2), (5, 3, 3)])
def test_after_a_long_live_batch_backlogs_get_their_streams_share_of_its_time(live, backlogs, slices):
    rig, options = Rig("unified", frame_seconds=1e-4), {"context": "70,13,0", "recover": False}
    for index in range(live + backlogs):
        rig.finish(rig.send(index, SPEECH[: 78 * FRAME_BYTES], start=True, **options))
    rig.now += 1
    for index in range(backlogs):
        rig.send(live + index, SPEECH)
    rig.frame_seconds *= 1.1  # so that no slice ends just as the share does
    rig.scheduler.step([Chunk(index, SPEECH[: 13 * FRAME_BYTES]) for index in range(live)])
    rig.frame_seconds /= 1.1
    assert rig.encoded[-1] == 83 * live
    rig.encoded.clear()
    rig.scheduler.take_turn()
    assert rig.encoded == [83] * slices
    rig.scheduler.take_turn()
    assert len(rig.encoded) == slices + 1


def test_equal_chunks_are_answered_one_after_another_and_not_all_at_the_end(rig):
    answers, done = [rig.send(index, SPEECH * 4, True, True) for index in range(8)], []
    while rig.scheduler.backlogs:
        rig.scheduler.work_off_slice()
        done.append(sum(answer.done() for answer in answers))
    assert done[len(done) // 2] >= 4


def test_a_stream_with_many_chunks_waiting_keeps_another_back_for_one_of_them(rig):
    greedy = [rig.send("greedy", SPEECH, start=not index) for index in range(8)]
    other = rig.send("other", SPEECH * 2, start=True)
    for _ in range(20):
        rig.send("other", SPEECH)  # so that it is never the nearest to its end
    while not other.done():
        rig.scheduler.work_off_slice()
    assert sum(answer.done() for answer in greedy) <= 4


def test_the_end_of_a_silence_cannot_release_many_steps_at_once():
    rig = Rig("unified")
    coarse = (np.frombuffer(SPEECH[:64_000], "<i2") // 2048 * 2048).repeat(2).tobytes()  # it has still moments
    rig.finish(rig.send(1, coarse + bytes(30 * FRAME_BYTES) + coarse, start=True, context="0,1,40"))
    assert 41 <= max(rig.encoded) <= SLICE + 5 * 41


def test_a_short_backlog_passes_long_ones_and_a_run_of_short_ones_starves_none(rig):
    longs = [rig.send(index, SPEECH * 4, True, True) for index in range(4)]  # under four slices each
    short = rig.send("short", SPEECH, start=True)
    for _ in range(2):
        rig.scheduler.work_off_slice()
    assert short.done() and not any(answer.done() for answer in longs)
    for _ in range(4 * 4 * 4 // 3):  # three slices in four are theirs
        if short.done():
            short = rig.send("short", SPEECH)
        rig.scheduler.work_off_slice()
    assert all(answer.done() for answer in longs)


def test_small_chunks_faster_than_real_time_are_background_work_only_beside_a_live_stream(rig):
    def hurry():
        return [rig.send("hasty", SPEECH[:FRAME_BYTES]) for _ in range(30)]

    rig.send("hasty", start=True, latency_ms=80)
    assert not any(isinstance(answer, Future) for answer in hurry())
    rig.send("live", start=True)
    answers = hurry()
    assert all(isinstance(answer, Future) for answer in answers)
    assert [answer["audio_end"] for answer in rig.finish(*answers)] == pytest.approx(0.08 * np.arange(31, 61))
    rig.now += 0.08
    assert isinstance(rig.send("hasty", SPEECH[:FRAME_BYTES]), dict)


def test_a_bad_chunk_in_a_backlog_changes_nothing_and_keeps_its_place(rig):
    floats = (np.frombuffer(SPEECH, "<i2") / 32768).astype("<f4").tobytes()
    first = rig.send(1, floats[:200_001], start=True, encoding="pcm_f32le")
    bad = rig.send(1, floats[200_001:] + floats + np.float32("nan").tobytes())
    assert not bad.done()
    first, bad, last = rig.finish(first, bad, rig.send(1, floats[200_001:], end=True))
    assert isinstance(bad, InvalidArgumentError)
    assert timed_words([first, last]) == timed_words(rig.finish(rig.send(2, SPEECH, True, True)))


@pytest.mark.parametrize("limit", ["STREAM_BACKLOG_BYTES", "ALL_BACKLOG_BYTES"])
@pytest.mark.parametrize("audio", [SPEECH, b""], ids=["speech", "empty"])
def test_a_stream_that_piles_up_chunks_is_dropped_and_no_other(rig, monkeypatch, limit, audio):
    monkeypatch.setattr(scheduler, limit, 5 * len(SPEECH))
    for _ in range(2):  # what it had waiting no longer counts
        other = rig.send("other", SPEECH, True, True)
        answers = [rig.send(1, SPEECH, start=True), rig.send(1, audio), rig.send(1, audio)]
        assert not any(answer.done() for answer in answers)
        answers += [rig.send(1, audio) for _ in range(600)]
        assert rig.pool.open_streams == rig.scheduler.backlogs == 1
        other, *answers = rig.finish(other, *answers)
        assert other["delta"]
        assert all(isinstance(answer, UnavailableError) and answer.reason == Reason.QUEUE_FULL for answer in answers)


def test_a_stream_is_idle_only_from_its_last_answer(rig):
    answer = rig.send(1, SPEECH * 3, start=True)
    while not answer.done():
        rig.now += 100
        rig.pool.expire()
        rig.scheduler.work_off_slice()
    rig.now += 59
    assert isinstance(rig.send(1), dict)
    rig.now += 61
    assert "expired" in str(rig.send(1))


def test_a_crash_in_a_slice_fails_its_stream_and_frees_it(rig, monkeypatch):
    answers = [rig.send(1, SPEECH * 2, start=True), rig.send(1, SPEECH, end=True), rig.send(2, SPEECH * 4, True, True)]
    with monkeypatch.context() as patch:
        patch.setattr(rig.recognizer, "encode", lambda windows: 1 / 0)
        rig.scheduler.work_off_slice()
    struck, behind, other = rig.finish(*answers)
    assert "ZeroDivisionError" in str(struck) and behind.reason == Reason.STREAM_FAILED and other["delta"]
    assert rig.pool.open_streams == 0


def test_two_sequences_under_one_id_lose_its_backlog_too(rig):
    waiting = rig.send(1, SPEECH, start=True)
    answers = rig.scheduler.step([Chunk(1, SPEECH), Chunk(1, SPEECH, start=True)])
    assert [answer.reason for answer in rig.finish(waiting, *answers)] == [Reason.STREAM_ID_REUSED] * 3


def test_threads_that_both_have_work_take_strict_turns():
    order, left = [], [0]

    def background():
        if left[0]:
            left[0] -= 1
            order.append("b")

    turns = Turns(lambda: left[0] > 0)
    thread = threading.Thread(target=turns.run_background, args=(background, 60))
    thread.start()
    for _ in range(200):
        with turns.foreground():
            order.append("f")
            left[0] += 3
    turns.close()
    thread.join()
    assert "ff" not in "".join(order) and order.count("b") == 600


def test_a_waiting_foreground_goes_before_the_next_background_turn():
    order, begun = [], threading.Event()

    def background():
        begun.set()
        while not order and not turns._foreground_waits:
            pass
        order.append("b")

    turns = Turns(lambda: len(order) < 4)
    thread = threading.Thread(target=turns.run_background, args=(background, 60))
    thread.start()
    begun.wait()
    with turns.foreground():
        order.append("f")
    turns.close()
    thread.join()
    assert order == ["b", "f", "b", "b"]
