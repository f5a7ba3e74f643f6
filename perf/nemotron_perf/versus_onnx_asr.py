"""Times a CPU repository through the server, and onnx-asr in process, on the same clips in turn.

python -m nemotron_perf.versus_onnx_asr REPO ONNX_ASR_FOLDER MANIFEST [--every 8]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import onnx_asr

from nemotron_client import Client
from nemotron_client.audio import decode_file
from nemotron_client.options import SAMPLE_RATE
from nemotron_server.launcher import Server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("peer", type=Path, help="the same checkpoint as onnx-asr's nemo-conformer-tdt, in fp32")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--every", type=int, default=8, help="take every n-th clip")
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.manifest.read_bytes().splitlines()]
    peer = onnx_asr.load_model("nemo-conformer-tdt", args.peer)

    audio_seconds = ours = theirs = 0.0
    with Server.on_free_ports(args.repository) as server, Client(server.grpc_url) as client:
        for index, row in enumerate([rows[0], *rows[:: args.every]]):
            path = args.manifest.parent / row["audio_filepath"]
            with path.open("rb") as file:
                samples = np.concatenate(list(decode_file(file)))
            started = time.perf_counter()
            client.transcribe(path)  # our time includes decoding the file; the peer's does not
            between = time.perf_counter()
            peer.recognize(samples)
            ended = time.perf_counter()
            time.sleep(0.3)  # the peer's threads spin for a moment after it returns
            if index:  # the first clip only warms both up
                audio_seconds += len(samples) / SAMPLE_RATE
                ours, theirs = ours + between - started, theirs + ended - between
    print(
        f"{index} clips, {audio_seconds:.0f} s: RTFx {audio_seconds / ours:.2f}, onnx-asr {audio_seconds / theirs:.2f}"
    )


if __name__ == "__main__":
    main()
