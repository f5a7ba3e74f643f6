"""Times each way of transcribing a file, one request at a time, from the file on disk to its text."""

import json
import statistics
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc import service_pb2_grpc

from nemotron_client.audio import Samples
from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import SAMPLE_RATE
from nemotron_client.sdk import wire
from nemotron_perf.bench.audio import wav_file
from nemotron_perf.bench.results import Row
from nemotron_perf.load.target import Target

_COMMAND = [sys.executable, "-c", "import sys; from nemotron_client.cli import main; sys.exit(main())"]


def time_interfaces(
    target: Target,
    http_url: str,
    clips: Sequence[Samples],
    lengths: Sequence[float],
    repeats: int,
    scratch: Path,
) -> Iterator[Row]:
    speech, model = np.concatenate(clips), f"{target.prefix}asr_offline"
    workloads = {f"{seconds:g} s": [np.resize(speech, round(seconds * SAMPLE_RATE))] for seconds in lengths}
    workloads[f"{len(clips)} mixed"] = list(clips)
    direct = urllib.request.ProxyHandler({})  # a proxy's time is not the server's
    opener = urllib.request.build_opener(direct, urllib.request.HTTPSHandler(context=target.https_context()))
    opener.addheaders += target.headers.items()
    with target.client() as client, target.channel() as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        interfaces: dict[str, Callable[[Sequence[Path]], object]] = {
            "SDK": lambda paths: [client.transcribe(path) for path in paths],
            "CLI": partial(_command_line, target.flags(scratch)),
            "gRPC": lambda paths: [_grpc(stub, model, path.read_bytes()) for path in paths],
            "HTTP": lambda paths: [_http(opener, http_url, model, path.read_bytes()) for path in paths],
        }
        warm_up = _write([speech[:SAMPLE_RATE]], scratch)
        for transcribe in interfaces.values():
            transcribe(warm_up)
        for name, recordings in workloads.items():
            paths = _write(recordings, scratch)
            audio_seconds = sum(map(len, recordings)) / SAMPLE_RATE
            for interface, transcribe in interfaces.items():
                seconds = statistics.median(_timed(partial(transcribe, paths)) for _ in range(repeats))
                yield {
                    "audio": name,
                    "interface": interface,
                    "median_ms": 1000 * seconds,
                    "rtfx": audio_seconds / seconds,
                }


def _write(recordings: Sequence[Samples], folder: Path) -> list[Path]:
    paths = [folder / f"{index}.wav" for index in range(len(recordings))]
    for path, recording in zip(paths, recordings, strict=True):
        path.write_bytes(wav_file(recording))
    return paths


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _command_line(flags: Sequence[str], paths: Sequence[Path]) -> None:
    command = [*_COMMAND, "transcribe", *flags, *map(str, paths)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise AsrError(done.stderr.strip())


def _grpc(stub: Any, model: str, file: bytes) -> object:
    return wire.read_result(stub.ModelInfer(wire.build_request(model, file, {})))


def _http(opener: urllib.request.OpenerDirector, url: str, model: str, file: bytes) -> object:
    audio = {
        "name": "AUDIO",
        "datatype": "UINT8",
        "shape": [1, len(file)],
        "parameters": {"binary_data_size": len(file)},
    }
    header = json.dumps({"inputs": [audio], "outputs": [{"name": "RESULT"}]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(header)), "Content-Type": "application/octet-stream"}
    request = urllib.request.Request(f"{url}/v2/models/{model}/infer", header + file, headers)
    try:
        with opener.open(request) as response:
            return json.loads(json.load(response)["outputs"][0]["data"][0])
    except urllib.error.HTTPError as error:
        raise AsrError(f"{url} answered {error.code}: {error.read().decode(errors='replace')}") from None
    except urllib.error.URLError as error:
        raise AsrError(f"no answer from {url} ({error.reason}); check --http-url") from None
