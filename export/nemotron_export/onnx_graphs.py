"""Writes the network as three ONNX graphs, with every type set in the graph."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.export import Dim

from nemotron_server.bundle import Bundle
from nemotron_server.config import ModelConfig
from nemotron_server.executors.graphs import INPUTS, OUTPUTS, GraphName
from nemotron_server.network import Network
from nemotron_server.units import MAX_PASS_FRAMES, MELS_PER_FRAME

_OPSET = 20
_INTEGER_INPUTS = ("lengths", "context", "labels")


def input_shapes(config: ModelConfig, graph: GraphName, batch: int, frames: int) -> dict[str, tuple[int, ...]]:
    shapes = {
        "features": (batch, frames * MELS_PER_FRAME, config.mels),
        "lengths": (batch,),
        "context": (batch, 3),
        "language": (batch, config.prompt_slots),
        "labels": (batch,),
        "memory": (batch, 2 * config.predictor_layers, config.predictor_width),
        "frames": (batch, frames, config.joint_width),
        "predicted": (batch, config.joint_width),
    }
    return {name: shapes[name] for name in INPUTS[graph] if name != "language" or config.prompt_slots}


def write_graphs(bundle: Bundle, weights: Mapping[str, Tensor]) -> None:
    network = Network.load(bundle.config, weights, bundle.precision)
    batch, frames = Dim("batch"), Dim("frames", max=MAX_PASS_FRAMES - 1)
    time_axes = {"features": {1: MELS_PER_FRAME * frames}, "frames": {1: frames}}
    for graph in INPUTS:
        shapes = input_shapes(bundle.config, graph, batch=3, frames=7)
        examples = [torch.ones(s, dtype=torch.int32 if n in _INTEGER_INPUTS else None) for n, s in shapes.items()]
        with _quiet():
            program = torch.onnx.export(
                getattr(network, graph),
                tuple(examples),
                input_names=list(shapes),
                output_names=OUTPUTS[graph],
                dynamic_shapes=[{0: batch} | time_axes.get(name, {}) for name in shapes],
                opset_version=_OPSET,
                verbose=False,
            )
        assert program is not None
        for node in program.model.graph:
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.save(bundle.graph_path(graph), external_data=True)  # the fp32 encoder is past protobuf's 2 GB


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about torchvision and about its own internals; verification judges what it made."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
