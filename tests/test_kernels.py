"""The GPU kernels against the plain network. Without a GPU they run in the kernel language's interpreter."""

import pytest
import torch

from nemo_cases import relative_error, source
from nemotron_client.options import Context
from nemotron_export.speech import all_speech
from nemotron_server.batch import Window
from nemotron_server.executors.base import Executor
from nemotron_server.executors.packed import PackedEncoder
from nemotron_server.network import Network
from nemotron_server.recognizer import Recognizer

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def packed_recognizer(name, precision):
    model = source(name)
    network = Network.load(model.config, model.weights, precision, DEVICE)
    encoder = PackedEncoder(model.features(DEVICE), network.encoder, DEVICE)
    return Recognizer(model.config, Executor(DEVICE, encoder, network.decoder, network.joint, True), precision)


@pytest.mark.parametrize(("name", "precision", "limit"), [("unified", "fp32", 1e-4), ("unified-plain", "fp16", 1e-2)])
def test_packed_batch_equals_the_plain_network(name, precision, limit):
    speech = all_speech()
    windows = [
        Window(speech[:57_001], 9, Context(10, 3, 2)),
        Window(speech[30_000:31_300], 127),
        Window(speech[60_000:106_239], 8, keep=slice(30, 33)),
    ]
    recognizer = packed_recognizer(name, precision)
    with recognizer.executor.encoder.lane.active():
        frames = recognizer.encode(windows).cpu()
    assert relative_error(frames, source(name).plain_recognizer().encode(windows)) < limit
