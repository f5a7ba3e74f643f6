"""The only definition of the model: an inference-only FastConformer transducer in PyTorch."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from nemotron_server.config import ModelConfig, Precision
from nemotron_server.network.encoder import Encoder
from nemotron_server.network.transducer import Joint, Predictor

DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class Network(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.encoder = Encoder(config)
        self.decoder = Predictor(config)
        self.joint = Joint(config)

    @classmethod
    def load(
        cls,
        config: ModelConfig,
        weights: Mapping[str, Tensor],
        precision: Precision = "fp32",
        device: torch.device | str = "cpu",
    ) -> Self:
        """Build the network around `weights`, sharing their memory wherever type and device already fit."""
        with torch.device("meta"):
            network = cls(config)
        network.encoder.narrow_to(DTYPES[precision])
        dtypes = {name: tensor.dtype for name, tensor in network.state_dict().items()}
        network.load_state_dict({name: weights[name].to(device, dtypes[name]) for name in dtypes}, assign=True)
        return network.eval().requires_grad_(False)
