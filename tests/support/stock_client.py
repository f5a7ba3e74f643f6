"""Talks to the server with nothing but tritonclient, as the protocol's documentation promises."""

import json
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tritonclient.grpc
import tritonclient.http

_STREAMING_MODELS = ("asr_streaming", "streaming_recognizer")


class StockClient:
    def __init__(self, server, protocol="grpc", prefix=""):
        self.api = getattr(tritonclient, protocol)
        self.triton = self.api.InferenceServerClient(getattr(server, f"{protocol}_url"))
        self.prefix = prefix

    def infer(self, model, data, parameters, **sequence):
        audio = self.api.InferInput("AUDIO", [1, len(data)], "UINT8")
        audio.set_data_from_numpy(np.frombuffer(data, np.uint8)[None])
        parameters = {name: value for name, value in parameters.items() if value is not None}
        return self.triton.infer(self.prefix + model, [audio], parameters=parameters or None, **sequence)

    def transcribe(self, data, **parameters):
        response = self.infer("asr_offline", data, parameters)
        result = json.loads(response.as_numpy("RESULT").item())
        assert response.as_numpy("TEXT").item().decode() == result["text"]
        return result

    def send(self, stream_id, data=b"", start=False, end=False, **parameters):
        sequence = {"sequence_id": stream_id, "sequence_start": start, "sequence_end": end}
        return json.loads(self.infer("asr_streaming", data, parameters, **sequence).as_numpy("RESULT").item())

    def stream(self, data, packet=3200, **parameters):
        """Send `data` in packets of that many bytes, the last one with END. Returns every result."""
        stream_id, offsets = new_id(), range(0, max(1, len(data)), packet)
        return [
            self.send(stream_id, data[at : at + packet], at == 0, at == offsets[-1], **parameters) for at in offsets
        ]

    def batch_sizes(self, model):
        (stats,) = self.triton.get_inference_statistics(self.prefix + model).model_stats
        return {batch.batch_size: batch.compute_infer.count for batch in stats.batch_stats}


def edit_config(repository, model, old, new):
    path = repository / model / "config.pbtxt"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def offline_copy(repository, folder):
    return shutil.copytree(repository, folder / "repository", ignore=shutil.ignore_patterns(*_STREAMING_MODELS))


def new_id():
    return uuid.uuid4().int >> 65 or 1


def at_once(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def segments(results):
    return [segment for result in results for segment in result.get("segments", [])]


def words(results):
    return [word for segment in segments(results) for word in segment["words"]]


def text(results):
    """A stream's transcript, checking that its deltas and its segments agree."""
    deltas = "".join(result.get("delta", "") for result in results)
    in_segments = "".join(result.get("segment_delta", result.get("delta", "")) for result in results)
    assert in_segments == " ".join(segment["text"] for segment in segments(results))
    return deltas


def timed_words(results):
    return [(word["word"], word["start"], word["end"]) for word in words(results)]
