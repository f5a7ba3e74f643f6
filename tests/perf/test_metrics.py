"""The evaluation's metrics, against small cases worked out on paper and against NeMo's LAAL."""

import json
import unicodedata

import kaldialign
import pytest

from nemotron_client import Segment, Translation, Update, Word
from nemotron_client.protocol.languages import real_language
from nemotron_perf.evaluate.analysis import analyze, classify, distribution, repetition_loop
from nemotron_perf.evaluate.live import emission_delays, partial_words
from nemotron_perf.evaluate.normalizers import words_of
from nemotron_perf.evaluate.scoring import Pair, Scorer, error_rates, total
from nemotron_perf.evaluate.translation import Translated, laal, translation_scores, word_times
from support.nemo_cases import FIXTURES


def score(reference, hypothesis, language="hr", **settings):
    return Scorer(**settings).score(reference, hypothesis, language)


def update(delta, tentative="", at=0.0, words=(), final=False):
    segments = (Segment(0, 0, "", tuple(Word(word, 0, end, 1) for word, end in words)),)
    return Update(delta, tentative, None, at, segments, final)


@pytest.mark.parametrize(
    ("text", "normalizer", "language", "words"),
    [
        ("Mr. Smith's colour, um, isn't twenty-one!", "leaderboard", "en", "mister smith s color is not 21"),
        ("Ah, it\u2019s the B. B. C. [noise]", "leaderboard", "en", "it is the bbc"),
        ("Am I a cat?", "leaderboard", "en", "am i a cat"),
        ("Über 10 000 Bäume (etwa).", "leaderboard", "de", "über zehntausend bäume"),
        ("Čak 3 kuće", "leaderboard", "hr", "čak 3 kuće"),
        ("नमस्ते, दुनिया।", "leaderboard", "hi", "नमस्ते दुनिया"),
        ("x\u0301y Haus\u00adtür", "leaderboard", "de", "x y haustür"),
        ("9" * 5000, "leaderboard", "de", "9" * 5000),
        (f"Two and {'9' * 5000}, Mr. X", "leaderboard", "en", f"2 and {'9' * 5000} mister x"),
        (f"1{',000' * 2000} or {'²' * 5000}", "leaderboard", "en", f"1{',000' * 2000} or {'²' * 5000}"),
        ("It's 21.", "leaderboard", None, "it s 21"),
        ("It's twenty-one, Mr. X!", "basic", "en", "it's twenty one mr x"),
        (unicodedata.normalize("NFD", "Čak  i, TI"), "none", "hr", "Čak i, TI"),
    ],
    ids=range(13),
)
def test_normalizers(text, normalizer, language, words):
    assert words_of(text, normalizer, language) == words.split()


def test_rates_are_of_all_words_not_a_mean_of_clips():
    scores = [
        score("ab cd ef gh", "ab xd ef"),  # a substitution and a deletion; 4 of 11 characters
        score("ij", "ij kl"),  # an insertion; 3 more characters than its 2
        score("", "mn"),  # an insertion into silence; 2 characters
        score("op qr st", ""),  # three deletions; 8 characters
    ]
    rates = {"wer": 87.5, "cer": 100 * 17 / 21, "substitution_rate": 12.5, "deletion_rate": 50, "insertion_rate": 25}
    assert error_rates(total(scores)) == pytest.approx(rates, abs=1e-4)
    assert set(error_rates(score("", "").counts).values()) == {None}


def test_compounds_are_errors_unless_merged():
    texts = "a white paper on sunshine", "a whitepaper in sun shine"
    assert score(*texts, "en").counts["errors"] == 4
    merged = score(*texts, "en", merge_compounds=True).counts
    assert (merged["errors"], merged["substitutions"], merged["words"]) == (1, 1, 5)


def test_compounds_of_a_long_recording_are_merged_piece_by_piece(monkeypatch):
    align, sizes = kaldialign.align, []
    monkeypatch.setattr(
        kaldialign, "align", lambda said, *rest, **options: sizes.append(len(said)) or align(said, *rest, **options)
    )
    said = " ".join(f"a{index} b c d e f g h white paper on" for index in range(300))
    heard = said.replace("white paper on", "whitepaper in")
    assert score(said, heard, normalizer="none", merge_compounds=True).counts["errors"] == 300 and max(sizes) < 600
    assert score(said, "", normalizer="none", merge_compounds=True).counts["deletions"] == 3300 > max(sizes)


@pytest.mark.parametrize(
    ("said", "heard", "kind"),
    [
        ("kuća", "stan", "lexical"),
        ("kuća", "kula", "lexical"),
        ("kuća", "kuće", "inflection"),
        ("grad", "gradu", "inflection"),
        ("gradovi", "gra", "truncation"),
        ("20", "dvadeset", "number"),
        ("2010", "201", "number"),
        ("đačić", "dacic", "diacritic"),
    ],
)
def test_substitutions_are_classed(said, heard, kind):
    assert classify(Pair(said, heard), set()) == kind


def test_error_analysis():
    scores = [
        score("čaša je na stolu pokraj prozora", "časa na stolu pokraj prozoru"),
        score("ona je već otišla", "ona već"),
        score("es sind 12", "es sind elf", "de"),
    ]
    analysis = analyze(scores)
    counts = {row["class"]: row["count"] for row in analysis["substitutions"]}
    assert counts == {"lexical": 0, "inflection": 1, "truncation": 0, "number": 1, "diacritic": 1}
    assert [tuple(row.values()) for row in analysis["most_deleted"]] == [("je", 2, 2), ("otišla", 1, 1)]
    by_length = [("1-2", 4, 50), ("3-4", 4, 25), ("5-6", 4, 50), ("7-9", 1, 100), ("10+", 0, None)]
    assert [tuple(row.values()) for row in analysis["word_length"]] == by_length
    assert analysis["diacritic_recall"] == 40  # č and ć, of č, š, ć, š and ö


@pytest.mark.parametrize(
    ("reference", "hypothesis", "loop"),
    [
        ("da", "pa da da da", "da"),
        ("to je to", "pa to je to je to je to", "to je"),
        ("ne ne ne", "ne ne ne", None),
        ("ne ne ne", "ne ne ne ne", "ne"),
        ("", "da da pa da da", None),
    ],
)
def test_a_loop_is_a_repetition_that_nobody_said(reference, hypothesis, loop):
    assert repetition_loop(score(reference, hypothesis).pairs) == loop


def test_the_distribution_of_clips():
    spread = distribution([0, 0, 5, 12, 150])
    assert [row["clips"] for row in spread["histogram"]] == [2, 1, 0, 1, 0, 1]
    assert (spread["p50"], spread["p100"]) == (5, 150)


def test_stability_counts_each_word_shown_once():
    updates = [
        update("", "I scream"),  # neither lasts
        update("Ice", " cream"),
        update(" cream mel"),  # a fragment
        update("ts", " fast"),
        update(" fast, sadly", final=True),  # the last word was never partial
    ]
    assert partial_words(updates) == (7, 4)


def test_emission_delay_runs_to_the_last_letter():
    updates = [
        update("so so inter", at=2.0),
        update("", at=2.5),
        update("nal", at=3.0),
        update(". -", at=5.0, words=[("so", 0.5), ("so", 1.0), ("internal.", 2.25), ("-", 4.0)]),
    ]
    assert emission_delays(updates) == [1.5, 1.0, 0.75]


def test_laal_on_paper():
    assert laal([2, 3, 4, 4], 4, 2) == 2  # (2 - 0, 3 - 1, 4 - 2): the longer hypothesis sets the pace
    assert laal([2, 3], 4, 8) == 2.25  # (2 - 0, 3 - 0.5)
    assert laal([], 4, 8) == 4


def test_laal_equals_nemo():
    cases = [json.loads(line) for line in (FIXTURES / "nemo-laal.jsonl").read_bytes().splitlines()]
    assert len(cases) == 40
    for case in cases:
        steps = [Translation(" word" * words, "", time, (), None) for time, words in case["commits"]]
        ours = laal(word_times(steps, spaced=True), case["duration"], case["reference_words"])
        assert 1000 * ours == pytest.approx(case["laal_ms"], abs=1e-6)


def test_a_word_is_timed_by_its_start_and_chinese_by_character():
    steps = [Translation(delta, "", time, (), None) for time, delta in enumerate(["ab c", ",", " d"])]
    assert word_times(steps, spaced=True) == [0, 0, 2]
    assert word_times(steps, spaced=False) == [0, 0, 0, 1, 2]


def test_bleu_and_chrf_on_paper():
    scores = translation_scores([Translated("a b c d e", "a b c d x", 2.0, None)], real_language("en"))
    assert scores["bleu"] == pytest.approx(100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** (1 / 4), abs=1e-3)
    assert scores["chrf"] == pytest.approx(100 * (4 / 5 + 3 / 4 + 2 / 3 + 1 / 2 + 0) / 5, abs=1e-3)
    chinese = translation_scores([Translated("我有一只猫", "我有一只狗", None, None)], real_language("zh"))
    assert (chinese["bleu"], chinese["laal"]) == (scores["bleu"], None)
