"""Digital silence changes no word and no time, and gives none of its own."""

import numpy as np
import pytest

from nemotron_client.protocol.options import Context, Options
from nemotron_export.speech import read_clip
from nemotron_server.engine.jobs import Job
from nemotron_server.engine.silence import MIN_SILENCE, find_silences, may_touch_silence
from nemotron_server.engine.timeline import Timeline
from nemotron_server.engine.tokens import NO_TOKENS
from nemotron_server.executors.batch import Window, whole_window
from nemotron_server.offline.around_silence import attempts, recognize_recordings
from nemotron_server.offline.one_pass import OnePass
from nemotron_server.streaming.utterance import open_utterance
from nemotron_server.streaming.windows import BufferedWindows
from nemotron_server.units import FRAME_SAMPLES, TAIL_FRAMES
from support.audio_files import Format, encoded
from support.nemo_cases import pcm, source
from support.speech_set import folded, samples_of, speech_set, wer
from support.stock_client import StockClient, at_once, new_id, segments, text, timed_words

SHORT, LONG = read_clip("en-young-man"), read_clip("en-dashwood")  # 3 and 7.1 s


def zeros(seconds):
    return np.zeros(round(16_000 * seconds), np.float32)


def with_zeros(samples, at, seconds):
    return np.insert(samples, at, zeros(seconds))


def offline(client, samples):
    return [client.transcribe(samples.tobytes(), encoding="pcm_f32le")]


def streamed(client, samples, packet=6400, **parameters):
    return client.stream(samples.tobytes(), packet, encoding="pcm_f32le", **parameters)


def starts(results):
    return [(word, round(start, 2)) for word, start, _ in timed_words(results)]


def noise_and_silences(random):
    """Returns sounds with silences of many levels and lengths between them, and where those are."""
    parts, silences = [], []
    for _ in range(random.integers(1, 8)):
        if parts or random.random() < 0.5:
            parts.append(random.uniform(0.1, 1, random.choice([3, 700, 5000, 40_000]) + random.integers(1280)))
        length = random.choice([MIN_SILENCE - 2, 2000, 6398, 8958, 30_000]) + random.integers(4)
        start = sum(map(len, parts))
        silences += [(start, start + length)] * int(length >= MIN_SILENCE)
        parts.append(np.full(length, random.choice([0, 8 / 32768, -0.3])))
    parts.append(random.uniform(0.1, 1, random.choice([0, 1, 20_000])))
    return np.concatenate(parts, dtype=np.float32), silences


def test_silences_are_found_to_the_sample():
    random = np.random.default_rng(0)
    for _ in range(300):
        samples, silences = noise_and_silences(random)
        assert find_silences(samples) == silences


@pytest.mark.parametrize("packet", [1, 3, 4, 160, 1272, 1277, 1280, 2560, 8960])
def test_a_glance_at_two_packets_misses_no_silence_that_the_second_completes(packet):
    noise = np.random.default_rng(0).uniform(0.1, 1, 4 * 8960).astype(np.float32)
    for start in range(8960, 8960 + min(packet, 2 * MIN_SILENCE)):
        samples = noise.copy()
        samples[start : start + MIN_SILENCE] = 0
        first = (start + MIN_SILENCE - 1) // packet * packet
        assert may_touch_silence(samples[first - packet : first]) or may_touch_silence(samples[first : first + packet])


def test_a_glance_suspects_no_packet_of_speech():
    assert not any(may_touch_silence(LONG[first : first + 2560]) for first in range(0, len(LONG) - 2560, 2560))


def test_quiet_speech_is_not_silence():
    assert find_silences(LONG / np.abs(LONG).max() * np.float32(10 ** (-54 / 20))) == []


@pytest.mark.parametrize(
    ("name", "context"),
    [
        ("cached", (70, 1, 0)),
        ("cached", (70, 7, 0)),
        ("unified", (70, 7, 7)),
        ("unified", (0, 3, 0)),
        ("unified", (5, 1, 2)),
    ],
)
def test_packet_splits_change_nothing_and_a_stream_keeps_time(name, context):
    def heard(packets):
        timeline = Timeline()
        stream, frames, powers = open_utterance(source(name).config, Context(*context), 0, 2, timeline), [], []
        for index, packet in enumerate(packets):
            reads = [
                hash((window.samples[frame * FRAME_SAMPLES :][:2760] if window.place else window.samples).tobytes())
                for window in stream.push(packet, last=index == len(packets) - 1)
                for frame in range(window.frames)[window.keep]
            ]
            tokens, first, passed = timeline.settle(NO_TOKENS._replace(frames=range(len(reads))))
            assert first == len(powers) * FRAME_SAMPLES
            frames += [(len(powers) + time, read) for time, read in zip(tokens.frames, reads, strict=True)]
            powers += passed
        assert stream.received == len(samples)
        return frames, powers

    random = np.random.default_rng(0)
    for _ in range(100):
        samples, silences = noise_and_silences(random)
        edges = [edge + shift for start, end in silences for edge in (start + MIN_SILENCE, end) for shift in (-1, 0)]
        cuts = np.sort(random.choice([*edges, *random.integers(len(samples), size=20)], random.integers(1, 40)))
        (frames, powers), (whole_frames, whole_powers) = heard(np.split(samples, cuts)), heard([samples])
        assert frames == whole_frames
        assert powers == pytest.approx(whole_powers, rel=1e-4)
        # No sound is lost or moved: each frame that is full of it is decoded, at its own time give or take a frame.
        times = {time for time, _ in frames}
        whole = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
        assert all(times & {frame, frame + 1} for frame in np.flatnonzero(whole.min(axis=1) >= 0.1))
        assert max(times, default=0) <= len(whole) + 2 + TAIL_FRAMES * (name == "cached")
        assert len(powers) <= len(whole) + 2


def test_a_brief_silence_in_a_long_sound_is_left_as_nemo_has_it():
    config, context, samples = source("unified").config, Context(70, 7, 7), with_zeros(LONG, 100_000, 0.39)
    assert np.array_equal(next(attempts(Window(samples)))[0].samples, samples)
    ours = open_utterance(config, context, 0, 2, Timeline()).push(samples, last=True)
    nemos = BufferedWindows(config, context, 0).push(samples, last=True).windows
    assert [(w.samples.tobytes(), w.keep) for w in ours] == [(w.samples.tobytes(), w.keep) for w in nemos]


@pytest.mark.parametrize("name", ["tdt", "cached"])
def test_without_recover_the_model_hears_all_the_silence(name):
    recognizer, samples = source(name).plain_recognizer(), with_zeros(with_zeros(SHORT, 20_000, 2), 0, 6)
    (plain,) = recognizer.recognize([Job([whole_window(recognizer.config, samples)])])
    kept, cut = OnePass(recognizer).recognize([(samples, Options(recover=False)), (samples, Options())])
    assert kept[:2] == plain[:2]
    assert name == "cached" or cut[:2] != plain[:2]  # a cache-aware model hears silence either way
    stream = open_utterance(recognizer.config, Context(70, 7, 0), 0, 2, Timeline(), recovers=False)
    assert sum(len(window.kept_frames) for window in stream.push(samples, last=True)) >= len(samples) / FRAME_SAMPLES


@pytest.mark.parametrize("name", ["unified", "cached"])
def test_silence_alone_gives_no_text_however_it_is_sent(server, name):
    client = StockClient(server(name))
    for data, parameters in [
        (bytes(96_000), {"encoding": "pcm_s16le"}),
        (pcm(np.full(132_300, 0.01)), {"encoding": "pcm_s16le", "sample_rate": 44_100}),
        (b"\xd5" * 24_000, {"encoding": "alaw"}),
        (b"\x55" * 24_000, {"encoding": "alaw"}),
        (b"\xff" * 24_000, {"encoding": "mulaw"}),
    ]:
        result, results = client.transcribe(data, **parameters), client.stream(data, 9600, **parameters)
        assert (result["text"], result["segments"], result["duration"]) == ("", [], 3)
        assert all(result.keys().isdisjoint({"delta", "tentative", "segments", "endpoint"}) for result in results)
        assert results[-1]["audio_end"] == 3
    assert client.transcribe(bytes(32_000 * 100), encoding="pcm_s16le")["text"] == ""


@pytest.mark.parametrize(
    "kind",
    [("wav", "pcm_u8", 11_025), ("wav", "pcm_alaw", 8000), ("mp3", "libmp3lame", 44_100), ("ogg", "libopus", 48_000)],
)
def test_silence_is_recognised_in_files(server, kind):
    client = StockClient(server("unified"))
    assert client.transcribe(encoded(zeros(3), Format(*kind)))["text"] == ""
    heard = starts([client.transcribe(encoded(np.concatenate([zeros(3), SHORT, zeros(3)]), Format(*kind)))])
    assert heard
    assert all(2.6 <= start < 6.4 for _, start in heard)


@pytest.mark.parametrize(("samples", "seconds"), [(SHORT, 0.08), (SHORT, 28), (LONG, 0.8)])
def test_offline_words_are_those_of_the_clean_clip_at_their_own_times(server, samples, seconds):
    client = StockClient(server("unified"))
    clean = starts(offline(client, samples))
    assert clean[0][1] < 1.6 < clean[-1][1]
    for at in (0, 25_600, len(samples)):
        expected = [(word, round(start + seconds * (start >= at / 16_000), 2)) for word, start in clean]
        assert starts(offline(client, with_zeros(samples, at, seconds))) == expected


@pytest.mark.parametrize("latency_ms", [2080, 1120])
def test_streamed_words_are_those_of_the_clean_clip_at_their_own_times(server, latency_ms):
    client = StockClient(server("unified"))
    clean = starts(streamed(client, SHORT, latency_ms=latency_ms))
    assert clean[0][1] < 1.52 < clean[-1][1]
    for at, seconds in [(0, 0.08), (0, 4), (24_320, 0.32), (len(SHORT), 0.08), (len(SHORT), 4)]:
        expected = [(word, round(start + seconds * (start >= at / 16_000), 2)) for word, start in clean]
        assert starts(streamed(client, with_zeros(SHORT, at, seconds), latency_ms=latency_ms)) == expected


def test_a_muted_stream_ends_its_turn_and_goes_on_alike_however_long_it_was_muted(server):
    client, stream_id = StockClient(server("unified")), new_id()
    muted = [client.send(stream_id, pcm(SHORT), start=True), *(client.send(stream_id, bytes(16_000)) for _ in range(7))]
    assert client.send(stream_id, end=True).keys() <= {"audio_end", "language"}
    assert text(muted) == text(client.stream(pcm(SHORT))) != ""
    assert any("endpoint" in result for result in muted)
    assert "tentative" not in muted[2]

    brief, long = (starts(streamed(client, np.concatenate([SHORT, zeros(s), LONG]), 100_000)) for s in (4, 60))
    assert not any(3 <= start < 6.9 for _, start in brief)
    assert brief[-1][1] > 7
    assert long == [(word, round(start + 56 * (start > 3), 2)) for word, start in brief]


def test_the_pauses_of_coarse_audio_are_its_own_and_keep_a_margin():
    coarse = np.round(SHORT / np.abs(SHORT).max() * 8).astype(np.int8) / np.float32(128)
    (start, end), *_ = [(a, b) for a, b in find_silences(coarse) if 0 < a < b < len(coarse)]
    assert np.array_equal(next(attempts(Window(coarse)))[0].samples, coarse)
    window, _ = next(attempts(Window(with_zeros(coarse, start, 5))))
    assert len(window.samples) == len(coarse) - (end - start) + 2 * 4 * FRAME_SAMPLES
    windows = open_utterance(source("unified").config, Context(70, 7, 7), 0, 2, Timeline()).push(coarse, last=True)
    assert coarse[start - 1000 : end + 1000].tobytes() in windows[-1].samples.tobytes()


def test_a_recording_that_gives_nothing_is_tried_with_no_silence_and_then_with_all(monkeypatch):
    recognizer, lengths = source("unified").plain_recognizer(), []
    recognize, samples = recognizer.recognize, with_zeros(with_zeros(LONG, 50_000, 0.2), 0, 2)

    def deaf_twice(jobs):
        lengths.append([len(job.windows[0].samples) for job in jobs])
        return [NO_TOKENS if len(lengths) < 3 and not i else tokens for i, tokens in enumerate(recognize(jobs))]

    monkeypatch.setattr(recognizer, "recognize", deaf_twice)
    jobs = [Job([Window(samples)]), Job([Window(SHORT)])]
    assert [tokens.ids for tokens in recognize_recordings(recognizer, jobs)] == [t.ids for t in recognize(jobs)]
    assert lengths == [[len(LONG) + 3200, len(SHORT)], [len(LONG)], [len(samples)]]


def test_a_cache_aware_model_starts_with_the_first_sound(server):
    client, samples = StockClient(server("cached")), with_zeros(SHORT, 0, 11.2)
    latency_ms = 80 * source("cached").config.cached_masks[0].chunk
    heard = starts(offline(client, samples))
    assert heard
    assert heard[0][1] >= 11.2
    assert starts(streamed(client, samples, 30_000, latency_ms=latency_ms)) == heard


def muted_versions(clips, longest_inside=5):
    """Each clip with zeros before, inside and after it. Their length goes round from 0.1 to 5 s."""
    for place, share in {"before": 0, "inside": 0.5, "after": 1}.items():
        lengths = np.resize(np.roll([0.1, 0.2, 0.4, 1, 5], int(2 * share)), len(clips))
        lengths = lengths.clip(max=longest_inside if place == "inside" else np.inf)
        yield place, [with_zeros(clip, int(share * len(clip)), s) for clip, s in zip(clips, lengths, strict=True)]


@pytest.mark.real_weights
def test_zeros_empty_no_short_clip_and_cost_under_a_point(v3_server):
    client = StockClient(v3_server)
    clips = [clip for clip in speech_set("en") if clip["duration"] <= 5]
    sentences = [samples_of(clip) for clip in clips]
    clean = at_once(lambda samples: offline(client, samples), sentences)
    clean_wer = wer(clips, [result["text"] for (result,) in clean])
    for place, versions in muted_versions(sentences):
        texts = at_once(lambda samples: offline(client, samples)[0]["text"], versions)
        print(f"{len(clips)} sentences, zeros {place}: WER {wer(clips, texts):.2%}, without {clean_wer:.2%}")
        assert all(map(folded, texts))
        assert wer(clips, texts) < clean_wer + 0.01

    # The longest word of every other sentence, and the longest two words of the rest.
    excerpts = []
    for index, (samples, results) in enumerate(zip(sentences, clean, strict=True)):
        words = timed_words(results)
        first, last = max(zip(words, words[index % 2 :], strict=False), key=lambda ends: len(ends[0][0] + ends[1][0]))
        excerpts.append(samples[max(0, round(16_000 * first[1]) - 1280) : round(16_000 * last[2]) + 1280])
    # A stream waits out a longer mute only where the word breaks off loudly; test_real_recovery.py measures that.
    for mode, longest_inside in ((offline, 5), (streamed, 0.5)):

        def spoken(samples, mode=mode):
            return folded(" ".join(segment["text"] for segment in segments(mode(client, samples))))

        alone = at_once(spoken, excerpts)
        for place, versions in muted_versions(excerpts, longest_inside):
            pairs = [pair for pair in zip(alone, at_once(spoken, versions), strict=True) if pair[0]]
            changed = [pair for pair in pairs if pair[0] != pair[1]]
            print(f"{len(pairs)} excerpts, {mode.__name__}, zeros {place}: changed {changed}")
            assert len(pairs) > 0.8 * len(excerpts)
            assert all(heard for _, heard in pairs)
