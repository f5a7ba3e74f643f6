"""The PyTorch executor."""

import torch

from nemotron_server.config import ModelConfig
from nemotron_server.executors.base import BatchEncoder, Executor
from nemotron_server.executors.padded import PaddedEncoder
from nemotron_server.features import MelFeatures
from nemotron_server.network import Network


def torch_executor(config: ModelConfig, features: MelFeatures, network: Network, device: torch.device) -> Executor:
    if device.type != "cuda":
        return plain_executor(config, features, network, device)
    from nemotron_server.executors.packed import PackedEncoder  # the kernel language comes only with CUDA builds

    encoder: BatchEncoder = PackedEncoder(features, network.encoder, device)
    return Executor(device, encoder, network.decoder, network.joint, capturable=True)


def plain_executor(config: ModelConfig, features: MelFeatures, network: Network, device: torch.device) -> Executor:
    """The network as written, with no kernels or graphs: what every other executor is checked against."""
    encoder = PaddedEncoder(config, features, network.encoder, device)
    return Executor(device, encoder, network.decoder, network.joint, capturable=False)
