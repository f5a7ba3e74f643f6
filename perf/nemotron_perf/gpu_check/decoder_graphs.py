"""Checks the decoder at every size of batch, plain and boosted. On a GPU each size is a CUDA graph of its own."""

from dataclasses import replace
from itertools import cycle, islice

from nemotron_client.protocol.options import MAX_PHRASES, Options
from nemotron_export.speech import all_speech
from nemotron_export.speed.timing import offline_jobs, stream_jobs, streamed_speech
from nemotron_perf.bench.results import Row
from nemotron_perf.gpu_check.speech import mismatch, require_alike, token_ids
from nemotron_server.bundle.selfcheck import VerificationError
from nemotron_server.engine.jobs import Job
from nemotron_server.engine.phrases import Phrases
from nemotron_server.engine.recognizer import Recognizer
from nemotron_server.streaming.latencies import choose_context
from nemotron_server.units import FRAME_SAMPLES

_SNIPPETS = 32
_SNIPPET_SAMPLES = 16 * FRAME_SAMPLES  # short, since one flipped tie changes all that follows it
_LIMIT = 0.25  # on seeded weights, rounding the decoder to fp16 changes up to 0.04; a wrong graph is past a half
_STREAMS, _STEPS = 8, 4


def check_decoder(recognizer: Recognizer, yardstick: Recognizer, largest: int) -> Row:
    """`recognizer` is given the fp32 `yardstick`'s encoder for good, so that only their decoders differ."""
    recognizer.executor = replace(recognizer.executor, encoder=yardstick.executor.encoder)
    plain, phrases = _snippets(yardstick, _SNIPPETS), _phrases(yardstick)
    boosted = [job._replace(phrases=phrases) for job in plain]
    expected = {"plain": (plain, token_ids(yardstick, plain)), "boosted": (boosted, token_ids(yardstick, boosted))}
    if mismatch(*(tokens for _, tokens in expected.values())) <= _LIMIT:
        raise VerificationError("the phrases change too few tokens to tell the boosted decoder from the plain one")
    row: Row = {}
    for kind, (jobs, tokens) in expected.items():
        shares = []
        for size in batch_sizes(largest):
            count = max(size, _SNIPPETS - _SNIPPETS % size)
            batch, wanted = list(islice(cycle(jobs), count)), list(islice(cycle(tokens), count))
            found = [
                ids for first in range(0, count, size) for ids in token_ids(recognizer, batch[first : first + size])
            ]
            shares.append(require_alike(f"{kind} tokens in batches of {size}", found, wanted, _LIMIT))
        row[f"{kind} tokens share"] = max(shares)

    context = choose_context(yardstick.config, Options(latency_ms=1120))
    audio = streamed_speech(context, min(_STREAMS, recognizer.executor.slots))
    steps = stream_jobs(yardstick.config, context, audio)[:_STEPS]
    found, wanted = ([ids for jobs in steps for ids in token_ids(each, jobs)] for each in (recognizer, yardstick))
    return row | {"resumed tokens share": require_alike("tokens of resumed streams", found, wanted, _LIMIT)}


def batch_sizes(largest: int) -> list[int]:
    """From 1 to `largest`, in steps of about a quarter, so that no graph's range of sizes is passed over."""
    sizes = [1]
    while sizes[-1] < largest:
        sizes.append(min(largest, sizes[-1] + max(1, sizes[-1] // 4)))
    return sizes


def _snippets(recognizer: Recognizer, count: int) -> list[Job]:
    speech = all_speech()
    stride = (len(speech) - _SNIPPET_SAMPLES) // count
    return offline_jobs(recognizer, [speech[index * stride :][:_SNIPPET_SAMPLES] for index in range(count)])


def _phrases(recognizer: Recognizer) -> Phrases | None:
    """Half of the words that are one token, which changes about half of what seeded weights hear."""
    words = [piece[1:] for piece in recognizer.config.pieces if piece.startswith("\u2581") and piece[1:].isalnum()]
    return recognizer.phrases.compile(Options(boost=tuple(words[::2][:MAX_PHRASES]), boost_weight=2.0))
