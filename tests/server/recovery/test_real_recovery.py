"""What NeMo loses or makes up with parakeet-tdt-0.6b-v3, and the default does not."""

import random
import unicodedata

import jiwer
import numpy as np
import pytest
from noises import in_noise, short_noises, telephone, whispered

from support.speech_set import MANIFEST, folded, our_set, samples_of, speech_set, wer
from support.stock_client import StockClient, text, timed_words

pytestmark = pytest.mark.real_weights


@pytest.fixture(scope="module")
def client(v3_server):
    return StockClient(v3_server)


def offline(client, samples, **options):
    return client.transcribe(samples.tobytes(), encoding="pcm_f32le", **options)


def streamed(client, samples, packet=66_560, **options):
    return text(client.stream(samples.tobytes(), packet, encoding="pcm_f32le", **options))


def named(*names):
    clips = {clip["audio_filepath"].split(".")[0]: clip for clip in our_set()}
    return [clips[name] for name in names]


def recording(name):
    if not (path := MANIFEST.parents[1] / "recordings" / name).exists():
        pytest.skip(f"there is no {path}")
    return samples_of({"audio_filepath": path}) if path.suffix == ".flac" else path.read_text()


def joined(clips, gap=0.0, levelled=True):
    """With `gap` seconds of faint noise after each."""
    noise, parts = np.random.default_rng(0), []
    for samples in map(samples_of, clips):
        parts.append((samples * np.float32(0.05 / samples.std())).clip(-1, 1) if levelled else samples)
        parts.append((3e-4 * noise.standard_normal(int(gap * 16_000))).astype(np.float32))
    return np.concatenate(parts)


def mixed(seed, files, sizes):
    """Yield the clips and the gap of files whose language changes at every clip."""
    chance, short = random.Random(seed), [clip for clip in speech_set() if clip["duration"] < 10]
    for _ in range(files):
        clips = []
        for _ in range(chance.choice(sizes)):
            others = [clip for clip in short if (not clips or clip["lang"] != clips[-1]["lang"]) and clip not in clips]
            clips.append(chance.choice([clip for clip in others if clip["lang"] != "en" or chance.random() < 0.6]))
        yield clips, chance.choice([0, 0.3])


def reference(clips):
    return folded(" ".join(clip["text"] for clip in clips))


def test_the_speech_set_is_heard_no_worse(client):
    clips = speech_set()
    plain, mended = ([offline(client, samples_of(c), recover=on)["text"] for c in clips] for on in (False, True))
    for language in (None, "en"):
        print(f"{language or 'all'}: WER {wer(clips, mended, language):.2%}, NeMo's {wer(clips, plain, language):.2%}")
        assert wer(clips, mended, language) <= wer(clips, plain, language)


@pytest.mark.parametrize(
    "names",
    [
        ("en/ls-5105-28241-0006", "fr/fleurs-dev-fr-1521"),
        ("de/fleurs-train-de-01", "en/ls-1089-134691-0001", "de/fleurs-train-de-14"),
    ],
)
def test_a_sentence_in_another_language_is_not_lost(client, names):
    clips = named(*names)
    plain, mended = (folded(offline(client, joined(clips), recover=on)["text"]) for on in (False, True))
    assert jiwer.wer(reference(clips), mended) < 0.03 < 0.3 < jiwer.wer(reference(clips), plain)


@pytest.mark.parametrize(("seed", "files", "sizes"), [(5, 14, (2, 3)), (4, 1, (20,))], ids=["short", "long"])
def test_mixed_languages_score_within_two_points_of_their_clips_alone(client, seed, files, sizes):
    references, alone, plain, mended = [], [], [], []
    for clips, gap in mixed(seed, files, sizes):
        references.append(reference(clips))
        alone.append(folded(" ".join(offline(client, samples_of(clip))["text"] for clip in clips)))
        plain.append(folded(offline(client, joined(clips, gap), recover=False)["text"]))
        mended.append(folded(offline(client, joined(clips, gap))["text"]))
    alone, plain, mended = (jiwer.wer(references, texts) for texts in (alone, plain, mended))
    print(f"WER {mended:.2%}; without recover {plain:.2%}; alone {alone:.2%}")
    assert mended <= alone + 0.02


@pytest.mark.parametrize("first", [0, 1])
def test_a_stream_does_not_go_deaf_after_a_sentence(client, first):
    clips = [clip for clip in speech_set("en") if 2.5 <= clip["duration"] <= 7][first::2][:18]
    samples = joined(clips, gap=1, levelled=False)
    plain, mended = (streamed(client, samples, latency_ms=2080, recover=on) for on in (False, True))
    print(*(f"WER {jiwer.wer(reference(clips), folded(heard)):.2%}" for heard in (mended, plain)), sep="; without: ")
    assert jiwer.wer(reference(clips), folded(mended)) <= 0.12
    assert streamed(client, samples, 1_600_000, latency_ms=2080) == mended


def test_a_mute_inside_a_streamed_word_seldom_changes_it(client):
    pairs = []
    for index, clip in enumerate(clip for clip in speech_set("en") if clip["duration"] <= 5):
        samples = samples_of(clip)
        _, start, end = max(timed_words([offline(client, samples)]), key=lambda word: len(word[0]))
        word = samples[max(0, int(16_000 * start) - 1280) : int(16_000 * end) + 1280]
        muted = np.insert(word, len(word) // 2, np.zeros(16_000 * (1, 2, 5)[index % 3]))
        if clean := folded(streamed(client, word)):
            results = client.stream(muted.tobytes(), 12_800, encoding="pcm_f32le")
            pairs.append((clean, folded(" ".join(word for word, _, _ in timed_words(results)))))
    changed = [pair for pair in pairs if pair[0] != pair[1]]
    print(f"of {len(pairs)} words, changed {changed}")
    assert all(heard for _, heard in pairs)
    assert len(changed) < len(pairs) / 5


def test_the_meeting_is_heard_no_worse(client):
    said, samples = folded(recording("meeting.txt")), recording("meeting.flac")
    plain, mended = (jiwer.wer(said, folded(offline(client, samples, recover=on)["text"])) for on in (False, True))
    print(f"WER {mended:.2%}; without recover {plain:.2%}")
    assert mended <= plain


@pytest.mark.parametrize("name", ["jazz.flac", "strings.flac"])
def test_music_gives_no_words(client, name):
    assert offline(client, recording(name))["text"] == streamed(client, recording(name), latency_ms=2080) == ""


def test_short_noises_give_no_words(client):
    noises = [noise for seed in range(100, 105) for noise in short_noises(seed).values()]
    plain = sum(bool(offline(client, noise, recover=False)["text"]) for noise in noises)
    print(f"without recover, {plain} of {len(noises)} noises give words")
    assert plain
    assert not any(offline(client, noise)["text"] or streamed(client, noise) for noise in noises)


@pytest.mark.parametrize("change", [np.copy, telephone, whispered, in_noise])
def test_no_one_word_clip_is_emptied(client, change):
    words = []
    for samples in map(samples_of, speech_set()[::9]):
        _, start, end = next(word for word in timed_words([offline(client, samples)])[1:] if len(word[0]) >= 3)
        words.append(change(samples[max(0, round(16_000 * start) - 1280) : round(16_000 * end) + 1280]))
    heard = [word for word in words if offline(client, word, recover=False)["text"]]
    print(f"{len(heard)} of {len(words)} give text without recover")
    assert heard
    assert [offline(client, word, recover=False)["text"] for word in heard if not offline(client, word)["text"]] == []


@pytest.mark.parametrize(
    ("name", "start", "script"),
    [("hr/fleurs-train-hr-00", 78_560, "LATIN"), ("ru/fleurs-train-ru-09", 54_240, "CYRILLIC")],
)
def test_a_language_keeps_to_its_script(client, name, start, script):
    (clip,) = named(name)
    samples = samples_of(clip)[start : start + 14_400]
    plain, kept = (offline(client, samples, language=clip["lang"], recover=on)["text"] for on in (False, True))
    before, after = ({unicodedata.name(c).split()[0] for c in heard if c.isalpha()} for heard in (plain, kept))
    assert before != after == {script}
