"""Phrase boosting on the small checkpoints, whose nonsense has plenty of near misses."""

import json
import random
from itertools import pairwise

import numpy as np
import pytest
import torch

from nemotron_client import Client
from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.protocol.options import Options
from nemotron_client.protocol.uploads import BLOCK_BYTES
from nemotron_server.engine import boosting
from nemotron_server.engine.boosting import BoostedSpan
from nemotron_server.engine.decoding import Span
from nemotron_server.engine.phrases import PhraseCompiler, ended, key_of
from nemotron_server.executors.batch import FIRST_SLOT, START
from nemotron_server.streaming.pool import Chunk, StreamPool
from support.boosting_cases import SPEECH, WEIGHT, compiled, decode, model, near_misses, spelt
from support.nemo_cases import pcm
from support.stock_client import at_once, text, timed_words

both_heads = pytest.mark.parametrize("name", ["unified", "tdt"])


def random_lists(name, count):
    return [random.Random(seed).sample(near_misses(name), 1 + 3 * seed) for seed in range(count)]


def same(tokens, expected):
    return tokens[:3] == expected[:3] and np.allclose(tokens.confidences, expected.confidences, atol=1e-4)


@both_heads
def test_text_changes_only_where_a_whole_phrase_comes_out(name):
    plain, changed = decode(name), 0
    for phrase in random.Random(0).sample(near_misses(name), 20):
        if not same(tokens := decode(name, [phrase]), plain):
            changed += 1
            assert phrase.lower() in spelt(name, tokens.ids).lower()
            assert same(decode(name, [f" {phrase.swapcase().replace('SS', 'ß')}\n", phrase]), tokens)
        assert same(decode(name, [phrase + "qqq"]), plain)  # the same trial, given up
    assert changed >= 2


@both_heads
def test_confidence_is_the_models_own_for_the_token_taken(name):
    (recognizer, frames), tokens = model(name), decode(name, near_misses(name))
    executor, blank, ranks = recognizer.executor, recognizer.config.blank, []
    state = executor.predict(torch.tensor([blank]), torch.zeros_like(recognizer.decoder.rows(1).memory))
    for token, frame, confidence in zip(tokens.ids, tokens.frames, tokens.confidences, strict=True):
        odds = executor.join(frames[None, frame : frame + 1], state[0])[0, 0, : blank + 1].softmax(dim=0)
        assert confidence == pytest.approx(max(0, ((blank + 1) * odds[token].item() - 1) / blank), abs=1e-4)
        ranks.append(int((odds > odds[token]).sum()))
        state = executor.predict(torch.tensor([token]), state[1])
    assert max(ranks) > 0


@both_heads
def test_spans_of_any_length_decode_as_one(name):
    (recognizer, frames), held = model(name), 0
    for seed, phrases in enumerate(random_lists(name, 8)):
        cuts = [0, *sorted(random.Random(seed).sample(range(1, len(frames)), 10 * seed + 1)), len(frames)]
        spans = [Span(a, b, FIRST_SLOT if a else START, FIRST_SLOT) for a, b in pairwise(cuts)]
        timed, waiting = [], 0
        for span in [*spans, Span(len(frames), len(frames), FIRST_SLOT)]:
            (tokens,) = recognizer.boosted_decoder.decode(frames, [BoostedSpan(span, compiled(recognizer, phrases))])
            timed += zip(tokens.ids, [span.first - waiting + frame for frame in tokens.frames], strict=True)
            held += (waiting := len(tokens.held))
        assert timed == list(zip(*decode(name, phrases)[:2], strict=True))
    assert held


@both_heads
def test_lists_share_a_batch_also_when_they_overfill_the_table(name):
    (recognizer, frames), lists = model(name), random_lists(name, 8)
    alone = [decode(name, phrases) for phrases in lists]
    assert len({tuple(tokens.ids) for tokens in alone}) > 2
    batch = [BoostedSpan(Span(0, len(frames)), compiled(recognizer, phrases)) for phrases in lists]
    for room in (boosting.TABLE_KEYS, 2 * max(len(span.phrases.keys) for span in batch)):
        decoder = recognizer.new_boosted_decoder(room)
        assert all(map(same, decoder.decode(frames, batch * 2), alone * 2))


@pytest.mark.parametrize(("name", "latency_ms"), [("unified", 1120), ("tdt", 2080), ("cached", 160)])
def test_a_stream_does_not_depend_on_packets_neighbours_or_its_slots_past(name, latency_ms):
    pool, audio = StreamPool(model(name)[0], Options(), 4, 60), pcm(SPEECH[: 64 * 1280])
    boost = {"boost": json.dumps(near_misses(name)), "boost_weight": WEIGHT}
    options = [boost, {}, boost | {"boost": json.dumps(near_misses(name)[::2])}]

    def run(packet, options):
        parameters, offsets = (
            [json.dumps({"latency_ms": latency_ms} | o) for o in options],
            range(0, len(audio), packet),
        )
        steps = [
            [Chunk(i, audio[at : at + packet], p, start=at == 0) for i, p in enumerate(parameters)] for at in offsets
        ]
        steps += [[Chunk(i, b"", end=True) for i in range(len(options))]]
        return [(text(results), timed_words(results)) for results in zip(*map(pool.step, steps), strict=True)]

    alone = [run(len(audio), [option])[0] for option in options]
    assert alone[0][0] != alone[1][0]
    assert run(2561, options) == alone

    parameters = json.dumps({"latency_ms": latency_ms} | boost)
    for at in range(0, len(audio), 2560):
        pool.step([Chunk(0, audio[at : at + 2560], parameters, start=at == 0)])
        if pool._streams[0]._listener._timeline.held:
            break
    assert pool._streams[0]._listener._timeline.held
    assert run(len(audio), [boost]) == alone[:1]  # a second START, in the middle of a trial

    first, _, second = (
        pool.step([chunk])[0]
        for chunk in (
            Chunk(1, audio, json.dumps({"latency_ms": latency_ms, "finalize": True} | boost), start=True),
            Chunk(1, b""),
            Chunk(1, audio, end=True),
        )
    )
    assert first["delta"] == second["delta"].strip() == alone[0][0]


@pytest.mark.parametrize("context", ["70,7,7", "20,5,1", "20,1,0"])
def test_a_mute_holds_no_word_back_and_packets_still_do_not_matter(context):
    pool = StreamPool(model("unified")[0], Options(), 4, 60)
    parameters = json.dumps({"context": context, "boost": json.dumps(near_misses("unified")), "boost_weight": WEIGHT})
    length = 12 * 1280 if context == "20,1,0" else 15_000  # whole steps leave no window for the mute to cut
    sounds = [pcm(SPEECH[at : at + length]) for at in range(5_000, 80_000, 15_000)]
    audio = b"".join(sound + bytes(gap) for sound, gap in zip(sounds, [4_000, 40_000] * 2 + [40_000], strict=True))

    def run(packet):
        chunks = [Chunk(0, audio[at : at + packet], parameters, start=at == 0) for at in range(0, len(audio), packet)]
        results = [pool.step([chunk])[0] for chunk in [*chunks, Chunk(0, b"", end=True)]]
        assert "delta" not in results[-1]
        return text(results), timed_words(results)

    assert run(2561) == run(len(audio))


def test_silence_settles_a_trial_and_held_frames_keep_their_times():
    pool = StreamPool(model("unified")[0], Options(), 1, 60)
    parameters = json.dumps({"boost": json.dumps(near_misses("unified")), "boost_weight": WEIGHT})

    def send(audio, packet, end):
        return [
            pool.step([Chunk(0, audio[at : at + packet], parameters, at == 0, end and at + packet >= len(audio))])[0]
            for at in range(0, len(audio), packet)
        ]

    for frames in range(17, 45, 4):
        audio = pcm(SPEECH[: frames * 1280])
        muted = send(audio + bytes(192_000), 5000, end=False)  # long enough even inside a word
        assert not pool._streams[0]._listener._timeline.held
        assert "".join(result.get("delta", "") for result in muted) == text(send(audio, 10**6, end=True))

    audio = bytes(5120).join(pcm(part) for part in np.split(SPEECH[: 64 * 1280], 16))
    assert timed_words(send(audio, 2561, end=True)) == timed_words(send(audio, 10**6, end=True))


def test_an_end_that_brings_no_frames_settles_the_trial():
    pool, audio, step = StreamPool(model("unified")[0], Options(), 4, 60), pcm(SPEECH), 5 * 2560
    parameters = json.dumps({"context": "20,5,0", "boost": json.dumps(near_misses("unified")), "boost_weight": WEIGHT})
    results = []
    while not (results and pool._streams[0]._listener._timeline.held):
        at = len(results) * step
        assert at < len(audio)
        results += pool.step([Chunk(0, audio[at : at + step], parameters, start=at == 0)])
    results += pool.step([Chunk(0, b"", end=True)])
    whole = pool.step([Chunk(0, audio[: at + step], parameters, start=True, end=True)])
    assert results[-1]["delta"]
    assert (text(results), timed_words(results)) == (text(whole), timed_words(whole))


def test_a_phrase_matches_however_it_is_split_cased_or_composed():
    pieces = ["\u2581", "\u2581Z", "o", "ë", "\u2581zo", "'", "s", "東", "<0xC3>", "<0xAB>", "<en-US>"]
    compiler = PhraseCompiler(pieces)
    keys, spellings = compiler.compile(Options(boost=("ZOE\u0308\u2019s", "東東"))).keys, compiler.spellings

    def listed(*tokens):
        value = np.zeros(1, np.int64)
        for token in tokens:
            value = value * spellings.scale[token] + spellings.hash[token]
        return key_of(ended(value))[0] in keys

    assert all([listed(1, 2, 3, 5, 6), listed(4, 3, 5, 6), listed(4, 8, 9, 5, 6), listed(7, 7), listed(0, 7, 7)])
    assert not any([listed(4, 3), listed(4, 3, 5, 6, 6), listed(0, 4, 3, 5, 6), listed(7)])


def test_lists_are_compiled_once_and_an_empty_one_is_none():
    recognizer, phrases = (
        model("tdt")[0],
        [f"{'ab ' * 30}{n:b}".replace("0", "e").replace("1", "t") for n in range(1000)],
    )
    assert compiled(recognizer, phrases) is compiled(recognizer, phrases)
    assert compiled(recognizer, []) is None


def test_a_phrase_may_have_its_own_weight():
    compiler = PhraseCompiler(list("\u2581abcdehijlnoty0136:東京"))

    def table(*phrases, weight=None):
        found = compiler.compile(Options(boost=phrases, boost_weight=weight).checked())
        return dict(zip(found.keys.tolist(), found.allowances.tolist(), strict=True))

    for written in ("Liddy:2", "Liddy :2.0", "Liddy: 2"):
        assert table(written) == table(written, weight=0.5) == table("Liddy", weight=2) != table("Liddy")
    mixed = table("東京:3", "Liddy:2", "Beth", weight=0.5)
    assert mixed == table("東京", weight=3) | table("Liddy", weight=2) | table("Beth", weight=0.5)
    assert len(table("John 3:16")) == len(" john 3:16") + 1  # its prefixes, and its end
    for wrong in ("Liddy:20", "Liddy:0", "Liddy:-1"):
        with pytest.raises(InvalidArgumentError, match=f"weight, after a colon, is from 0.1 to 3, not '{wrong}'"):
            table("Beth", wrong)


@both_heads
def test_the_server_boosts_each_request_alone_and_reports_what_it_cannot_write(server, name):
    def transcribe(phrases, audio=SPEECH):
        transcript = client.transcribe(audio, boost=phrases, boost_weight=WEIGHT)
        return transcript.text, transcript.boost_left_out

    def stream(phrases):
        updates = list(client.transcribe_stream(np.array_split(SPEECH, 2), encoding="pcm_f32le", boost=phrases))
        return "".join(update.delta for update in updates), [each for u in updates for each in u.boost_left_out]

    phrases, foreign = near_misses(name), ("AT&T", "東京:2")
    with Client(server(name).grpc_url) as client:
        requests = [None, phrases, [*foreign, *phrases, "AT&T"], [], foreign]
        plain, boosted, mixed, empty, unwritable = alone = [transcribe(each) for each in requests]
        assert at_once(transcribe, requests * 2) == alone * 2
        assert plain == empty != boosted and boosted[1] == ()
        assert (mixed, unwritable) == ((boosted[0], foreign), (plain[0], foreign))
        assert transcribe(foreign, np.zeros(BLOCK_BYTES // 4 + 1, np.float32)) == ("", foreign)  # an upload
        assert stream([*foreign, *phrases]) == (stream(phrases)[0], list(foreign))
        with client.stream(boost=foreign) as opened:
            assert opened.terms.boost_left_out == foreign
        with pytest.raises(InvalidArgumentError, match=r"boost_weight must be a number from 0\.1 to 3"):
            client.transcribe(SPEECH, boost=["the"], boost_weight=0)
