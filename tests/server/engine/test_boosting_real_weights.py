"""Boosting with parakeet-tdt-0.6b-v3, on clips that its constants were not tuned on. `make test-real` runs this."""

import re
from concurrent.futures import ThreadPoolExecutor

import jiwer
import pytest
from babel import Locale

from nemotron_client import Client
from support.speech_set import folded, our_set, path_of

pytestmark = pytest.mark.real_weights

TUNING_CLIPS = 40  # the first of the English ones
NAMES = ["Newberg", "Delmonico", "Liddy", "Jamieson", "Innes"]


def distractors(count):
    """Names of countries, languages and currencies."""
    english = Locale("en")
    names = sorted({*english.territories.values(), *english.languages.values(), *english.currencies.values()})
    return [name for name in names if re.fullmatch("[A-Za-z ]+", name)][:count]


def score(clips, texts):
    """Return how many of the names are right, and how many errors the other words have."""
    names, right = set(map(folded, NAMES)), 0
    result = jiwer.process_words([folded(clip["text"]) for clip in clips], list(map(folded, texts)))
    for words, alignment in zip(result.references, result.alignments, strict=True):
        equal = (words[part.ref_start_idx : part.ref_end_idx] for part in alignment if part.type == "equal")
        right += sum(word in names for run in equal for word in run)
    spoken = sum(word in names for words in result.references for word in words)
    print(f"{right} of {spoken} names; WER {result.wer:.2%}")
    return right, result.substitutions + result.deletions + result.insertions - (spoken - right)


def test_boosting_fixes_names_and_no_other_word_suffers(v3_server):
    clips = our_set("en")[TUNING_CLIPS:]

    def scored(phrases):
        return score(clips, list(pool.map(lambda clip: client.transcribe(path_of(clip), boost=phrases).text, clips)))

    with Client(v3_server.grpc_url) as client, ThreadPoolExecutor(8) as pool:
        plain, *boosted = map(scored, (None, NAMES, NAMES + distractors(95), NAMES + distractors(995)))
    print("errors in other words:", [errors for _, errors in (plain, *boosted)])
    for (right, errors), fixed in zip(boosted, (4, 3, 0), strict=True):  # a long list is boosted less
        assert right >= plain[0] + fixed
        assert errors <= plain[1]
