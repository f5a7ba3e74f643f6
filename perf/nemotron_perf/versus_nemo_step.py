"""Times one cache-aware stream's step on the CPU, ours and NeMo's in turn.

    python -m nemotron_perf.versus_nemo_step REPO -- NEMO_PYTHON tests/reference/time_nemo_steps.py X.nemo

Ours runs from PCM bytes to the result. NeMo's is `conformer_stream_step` alone, with its features made beforehand.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch

from nemotron_client.errors import AsrError
from nemotron_client.options import SAMPLE_RATE, Options
from nemotron_export.repository import find_bundles
from nemotron_export.speech import all_speech
from nemotron_server.stream_pool import Chunk, StreamPool

_WARM_UP_STEPS, _STEPS, _TURNS = 5, 12, 3


def our_steps(pool: StreamPool, latency_ms: int) -> list[float]:
    speech, size = (np.tile(all_speech(), 2) * 32768).astype("<i2"), latency_ms * SAMPLE_RATE // 1000
    times = []
    for step in range(_WARM_UP_STEPS + _STEPS):
        audio = speech[step * size : (step + 1) * size].tobytes()
        started = time.perf_counter()
        (result,) = pool.step([Chunk(1, audio, json.dumps({"latency_ms": latency_ms}), start=step == 0)])
        times.append(time.perf_counter() - started)
        if isinstance(result, AsrError):
            raise result
    return times[_WARM_UP_STEPS:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("peer", nargs="+", help="the command that times NeMo on the same checkpoint")
    args = parser.parse_args()
    (bundle,), threads = find_bundles(args.repository), torch.get_num_threads()
    torch.set_num_threads(threads if bundle.backend == "torch" else 1)  # as the server does
    pool = StreamPool(bundle.recognizer(torch.device("cpu"), threads, slots=1), Options(), 1, idle_seconds=3600)

    with subprocess.Popen(args.peer, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        assert peer.stdin and peer.stdout
        for latency_ms in (80, 1120):
            ours, theirs = [], []
            for _ in range(_TURNS):
                print(latency_ms, _STEPS, file=peer.stdin, flush=True)
                theirs += json.loads(peer.stdout.readline())
                ours += our_steps(pool, latency_ms)
            step, nemo = median(ours), median(theirs)
            print(f"{latency_ms} ms: {1000 * step:.0f} ms a step, NeMo {1000 * nemo:.0f} ms, {nemo / step:.2f}x")


if __name__ == "__main__":
    main()
