"""What a pool keeps of its callers' parameters is bounded."""

import gc
import json
import random
import tracemalloc
import weakref

from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.protocol.options import Options
from nemotron_server.engine.phrases import PhraseCompiler
from nemotron_server.streaming.pool import Chunk, StreamPool
from support.nemo_cases import source


def test_refused_streams_keep_little_of_what_they_sent():
    pool = StreamPool(source("unified").plain_recognizer(slots=1), Options(), max_streams=1, idle_seconds=60)
    long = 2**20 * " "
    tracemalloc.start()
    for stream_id in range(30):
        parameters = [{"language": f"{stream_id}{long}"}, {f"{stream_id}{long}": 1}, {"boost": f'["☃:9{long}"]'}]
        (answer,) = pool.step([Chunk(stream_id, b"", json.dumps(parameters[stream_id % 3]), start=True)])
        assert isinstance(answer, InvalidArgumentError)
    del parameters, answer
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2**19


def test_the_phrase_cache_is_bounded_in_bytes():
    compiler, chance, compiled = PhraseCompiler(list("▁abcdefgh")), random.Random(0), []
    for _ in range(20):
        options = Options(boost=tuple("".join(chance.choices("abcdefgh", k=100)) for _ in range(1000)))
        compiled.append(weakref.ref(compiler.compile(options)))
    assert compiler.compile(options) is compiled[-1]()
    assert sum(kept.keys.nbytes + kept.allowances.nbytes for ref in compiled if (kept := ref())) <= 2**24
