"""What only a model that really hears can show, on synthetic voices and strings that it was not trained on."""

import json
import re
import subprocess
from functools import cache
from itertools import islice

import jiwer
import numpy as np
import pytest
from playwright.sync_api import expect

from nemotron_export.export import export
from nemotron_export.repository.plan import Plan
from nemotron_perf.bench.gateway import running_gateway
from nemotron_server.launcher import Server
from reference.trained.speech import DIGITS, RATE, UNSEEN_VOICES, silence, speak, unseen_digits
from support.client_cases import COMMAND
from support.deploy_tools import tool
from support.gateway_cases import append, chromium_hearing, configure, openai_client
from support.long_recordings import wav
from support.nemo_cases import FIXTURES, pcm
from support.stock_client import StockClient, at_once, new_id, segments, text, timed_words

LATENCIES = [1120, 560, 160, 80]
PREFIXES = {"en": "", "hr": "hr_"}
FRAME = 0.08


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    tool("espeak-ng")
    folder = tmp_path_factory.mktemp("trained") / "repository"
    for language, prefix in PREFIXES.items():
        plan = Plan(["offline", "streaming"], prefix=prefix)
        export(str(FIXTURES / f"trained-{language}.nemo"), folder, "torch", "fp32", plan=plan)
    server = Server.on_free_ports(folder).__enter__()
    yield server
    server.kill()


@pytest.fixture
def client(trained):
    return StockClient(trained)


@cache
def said(words, language="en", speaker=0):
    accent = "hr" if language == "hr" else ["en-us", "en"][speaker % 2]  # espeak-ng ignores a voice after en-gb
    return 0.7 * speak(words, f"{accent}+{UNSEEN_VOICES[speaker % len(UNSEEN_VOICES)]}", 130 + 7 * speaker % 70)


def joined(*parts):
    """Speech, and the seconds of pauses."""
    return np.concatenate([part if isinstance(part, np.ndarray) else silence(part) for part in parts])


def in_a_room(samples):
    return samples + np.random.default_rng(0).normal(0, 0.002, len(samples))


def streamed(client, samples, packet=32_000, **options):
    return client.stream(pcm(samples), packet, **options)


def transcribed(client, samples, **options):
    return client.transcribe(wav(samples), **options)


def endpoints(results):
    return [result for result in results if "endpoint" in result]


@pytest.mark.parametrize("language", PREFIXES)
def test_evaluate_prints_a_wer_under_10_percent_at_every_latency(trained, tmp_path, language):
    with (manifest := tmp_path / "digits.jsonl").open("w") as rows:
        for index, words in enumerate(unseen_digits(language, 30)):
            (tmp_path / f"{index}.wav").write_bytes(wav(in_a_room(joined(0.2, said(words, language, index), 0.2))))
            print(json.dumps({"audio_filepath": f"{index}.wav", "text": words}), file=rows)
    server = [f"--url={trained.grpc_url}", f"--prefix={PREFIXES[language]}"]
    options = ["--latency-ms=all", "--normalizer=basic", "-o", tmp_path / "report"]
    table = subprocess.check_output([COMMAND, "evaluate", manifest, *server, *options], text=True)
    print(table)
    assert re.search(r"WER +CER .* stability", table)
    runs = json.loads((tmp_path / "report/result.json").read_bytes())["runs"]
    assert [re.match(r"offline|\d+", run["name"])[0] for run in runs] == ["offline", *map(str, LATENCIES)]
    assert max(run["wer"] for run in runs) < 10


@pytest.mark.parametrize("language", PREFIXES)
def test_one_word_is_heard_at_80_ms_though_it_ends_the_stream(trained, language):
    client, words = StockClient(trained, prefix=PREFIXES[language]), list(DIGITS[language])

    def heard(speaker, recover):
        clips = [said(word, language, speaker) for word in words]
        return at_once(lambda clip: text(streamed(client, clip, latency_ms=80, recover=recover)), clips)

    ours, nemos = ([word for speaker in range(6) for word in heard(speaker, recover)] for recover in (True, False))
    print(f"{language}: of {len(ours)} words, {ours.count('')} give no text; without recover, {nemos.count('')}")
    assert ours[:10] == words
    assert jiwer.wer(" ".join(words * 6), " ".join(ours)) < 0.1 < nemos.count("") / len(nemos)


@pytest.mark.parametrize("latency_ms", LATENCIES)
def test_finalize_right_at_the_last_word_loses_nothing(client, latency_ms):
    turns, stream_id, start = ["four seven one", "Open the door.", "eight", "Is it raining?", "two six"], new_id(), 0
    client.send(stream_id, start=True, latency_ms=latency_ms, endpoint_ms=600)
    for index, turn in enumerate(turns):
        result = client.send(stream_id, pcm(said(turn, speaker=index)), finalize=True)
        assert [segment["text"] for segment in result["segments"]] == [turn]
        assert all(start - 0.001 <= first < last <= result["audio_end"] for _, first, last in timed_words([result]))
        assert "endpoint" not in result
        start = result["audio_end"]
    assert client.send(stream_id, end=True) == {"audio_end": start}


def test_without_recover_the_last_word_or_mark_is_lost_as_in_nemo(client):
    for hear in (
        lambda words, **options: text(streamed(client, said(words), latency_ms=80, **options)),
        lambda words, **options: transcribed(client, said(words), **options)["text"],
    ):
        assert [hear("Stop.", recover=recover) for recover in (True, False)] == ["Stop.", "Stop"]
        lost = [word for word in DIGITS["en"] if not hear(word, recover=False)]
        assert [hear(word) for word in lost] == lost != []


@pytest.mark.parametrize(("word", "voice"), [("four", "en-gb"), ("eight", "en-us"), ("Stop.", "en-us+Andy")])
def test_a_lone_word_at_a_level_pitch_is_not_taken_for_music(client, word, voice):
    assert transcribed(client, joined(0.5, 0.7 * speak(word, voice, 175), 0.5))["text"] == word


def test_silence_of_any_level_gives_nothing_at_its_end(client):
    assert text(client.stream(b"\xd5" * 9000, encoding="alaw", sample_rate=8000)) == ""
    assert text(streamed(client, in_a_room(silence(2)))) == ""


@pytest.mark.parametrize("latency_ms", [1120, 80])
def test_each_turn_has_one_endpoint_soon_after_its_sound(client, latency_ms):
    turns, parts, ends = ["three eight one five", "Turn on the light.", "six", "What time is it?"], [], []
    for turn in turns:
        parts += [0.5, said(turn)]
        ends.append(len(joined(*parts)) / RATE)
        parts.append(2.5)
    results = streamed(client, in_a_room(joined(*parts)), packet=5120, latency_ms=latency_ms)
    assert [segment["text"] for segment in segments(results)] == turns
    assert [result["endpoint"] for result in endpoints(results)] == pytest.approx(ends, abs=4 * FRAME)
    for result, end in zip(endpoints(results), ends, strict=True):
        # endpoint_ms counts from a sentence's mark, which this model writes up to 9 frames after the sound.
        assert end + 0.8 - 2 * FRAME <= result["audio_end"] <= end + 0.8 + 11 * FRAME + latency_ms / 1000


@pytest.mark.parametrize("latency_ms", [1120, 80])
def test_a_voice_agents_short_endpoint_ends_a_turn_only_at_a_pause(client, latency_ms):
    first, second = (said(words, speaker=2 * index) for index, words in enumerate(unseen_digits("en", 2)))
    results = streamed(client, in_a_room(joined(first, 0.6, second)), latency_ms=latency_ms, endpoint_ms=320)
    assert [segment["text"] for segment in segments(results)] == unseen_digits("en", 2)


def test_a_full_stop_after_the_endpoint_joins_its_sentence_and_is_no_turn(client):
    samples = joined(said("Call John."), 1.5, said("Yes."), 1.5)
    results = streamed(client, samples, packet=2560, latency_ms=80, endpoint_ms=400)
    events = [result.get("delta", "").strip()[-1:] or "endpoint" * ("endpoint" in result) for result in results]
    assert [event for event in events if event in (".", "endpoint")] == ["endpoint", "."] * 2
    assert [segment["text"] for segment in segments(results)] == ["Call John.", "Yes."]
    assert text(results) == "Call John. Yes."


@pytest.mark.parametrize("background", [np.asarray, in_a_room], ids=["digital silence", "noise"])
def test_words_after_long_pauses_are_heard_at_their_times(client, background):
    words = ["seven", "five", "eight", "two"]
    samples = background(joined(*(part for word in words for part in (20 - len(said(word)) / RATE, said(word)))))
    for results in (streamed(client, samples, packet=160_000, latency_ms=160), [transcribed(client, samples)]):
        assert [segment["text"] for segment in segments(results)] == words
        assert [end for _, _, end in timed_words(results)] == pytest.approx([20, 40, 60, 80], abs=4 * FRAME)


def test_a_minute_without_a_pause_is_heard_live_and_in_pieces(client):
    strings = unseen_digits("en", 26, seed=1)
    samples = joined(*(said(words, speaker=index // 4) for index, words in enumerate(strings)))
    assert len(samples) > 50 * RATE
    for heard in (text(streamed(client, samples, packet=160_000)), transcribed(client, samples)["text"]):
        assert jiwer.wer(" ".join(strings), heard) < 0.1


@pytest.mark.parametrize("latency_ms", [1120, 80])
def test_boosting_chooses_between_names_that_sound_alike_and_changes_nothing_else(client, latency_ms):
    samples, boost = joined(said("nine one"), 1, said("Call John.")), json.dumps(["Jon"])
    assert text(streamed(client, samples, latency_ms=latency_ms)) == "nine one Call John."
    assert text(streamed(client, samples, 2560, latency_ms=latency_ms, boost=boost)) == "nine one Call Jon."
    assert transcribed(client, samples, boost=boost)["text"] == "nine one Call Jon."


@pytest.fixture(scope="module")
def trained_gateway(trained):
    with running_gateway(f"--url={trained.grpc_url}") as gateway:
        yield gateway


def test_the_gateway_hears_a_file_a_turn_and_a_commit_at_the_last_word(trained_gateway):
    with openai_client(trained_gateway) as api:
        file = ("digits.wav", wav(said("pet nula devet", "hr")))
        assert api.audio.transcriptions.create(model="trained-hr", file=file).text == "pet nula devet"
        with api.realtime.connect(model="trained-en") as connection:
            configure(connection, format={"type": "audio/pcm", "rate": RATE})
            append(connection, pcm(joined(said("Play some music."), 2, said("six two"), 2, said("No, thank you."))))
            connection.input_audio_buffer.commit()
            turns = islice((event for event in connection if event.type.endswith(("completed", "error"))), 3)
            assert [turn.transcript for turn in turns] == ["Play some music.", "six two", "No, thank you."]


def test_the_page_captions_its_microphone(trained_gateway, tmp_path):
    spoken = joined(1.5, said("four nine two"), 1.2, said("Open the door."))  # a late start must cut no word
    (microphone := tmp_path / "said.wav").write_bytes(wav(spoken))
    with chromium_hearing(microphone) as browser:
        page = browser.new_page()
        page.set_default_timeout(60_000)
        page.goto(trained_gateway.http_url)
        page.get_by_role("status").filter(has_text="Ready.").wait_for()
        page.get_by_role("button", name="Start microphone").click()
        # The file plays in a loop, so a busy machine that drops some of it gets another turn. Each line has a time.
        expect(page.locator("#speech")).to_contain_text(
            re.compile(r"four nine two[\d:]+Open the door\."), timeout=60_000
        )
