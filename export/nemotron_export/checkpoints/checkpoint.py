"""A checkpoint in memory, and the exact set of tensors that its config calls for."""

from dataclasses import dataclass, field

from torch import Tensor

from nemotron_export.errors import CheckpointError
from nemotron_server.config import ModelConfig
from nemotron_server.units import FFT_SAMPLES

WINDOW, FILTERS = "preprocessor.featurizer.window", "preprocessor.featurizer.fb"
WINDOW_SAMPLES = 400


@dataclass(frozen=True)
class Checkpoint:
    name: str
    config: ModelConfig
    tensors: dict[str, Tensor]  # fp32, under NeMo's names
    sha256: dict[str, str] = field(default_factory=dict)  # of the files that held them, by name
    revision: str | None = None  # the hub's commit

    def __post_init__(self) -> None:
        expected = tensor_shapes(self.config)
        if unknown := sorted(self.tensors.keys() - expected.keys()):
            raise CheckpointError(f"the checkpoint has tensors that are not implemented: {_some(unknown)}")
        if missing := sorted(expected.keys() - self.tensors.keys()):
            raise CheckpointError(f"the checkpoint lacks tensors that its config calls for: {_some(missing)}")
        for name, shape in expected.items():
            if (found := tuple(self.tensors[name].shape)) != shape:
                raise CheckpointError(f"tensor {name} has shape {found}, but the config calls for {shape}")
            if not self.tensors[name].sum().isfinite():
                raise CheckpointError(f"tensor {name} holds NaN or infinite values")


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def tensor_shapes(config: ModelConfig) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {WINDOW: (WINDOW_SAMPLES,), FILTERS: (1, config.mels, FFT_SAMPLES // 2 + 1)}

    def add(name: str, *shape: int, bias: bool = True) -> None:
        shapes[f"{name}.weight"] = shape
        if bias:
            shapes[f"{name}.bias"] = shape[:1]

    width, channels = config.width, config.subsampler_channels
    for index in (0, 2, 5):
        add(f"encoder.pre_encode.conv.{index}", channels, 1, 3, 3)
    for index in (3, 6):
        add(f"encoder.pre_encode.conv.{index}", channels, channels, 1, 1)
    add("encoder.pre_encode.out", width, channels * config.subsampled_mels)

    for index in range(config.layers):
        layer = f"encoder.layers.{index}"
        for norm in ("feed_forward1", "self_att", "conv", "feed_forward2", "out"):
            add(f"{layer}.norm_{norm}", width)
        for block in ("feed_forward1", "feed_forward2"):
            add(f"{layer}.{block}.linear1", config.feed_forward_width, width, bias=config.attention_bias)
            add(f"{layer}.{block}.linear2", width, config.feed_forward_width, bias=config.attention_bias)
        for part in ("q", "k", "v", "out", "pos"):
            add(f"{layer}.self_attn.linear_{part}", width, width, bias=config.attention_bias and part != "pos")
        for part in "uv":
            shapes[f"{layer}.self_attn.pos_bias_{part}"] = (config.heads, width // config.heads)
        add(f"{layer}.conv.pointwise_conv1", 2 * width, width, 1, bias=config.convolution_bias)
        add(f"{layer}.conv.depthwise_conv", width, 1, config.kernel_size, bias=config.convolution_bias)
        add(f"{layer}.conv.pointwise_conv2", width, width, 1, bias=config.convolution_bias)
        add(f"{layer}.conv.batch_norm", width)
        if not config.cache_aware:  # there it is a LayerNorm, whatever its name
            shapes |= {f"{layer}.conv.batch_norm.running_{statistic}": (width,) for statistic in ("mean", "var")}

    if config.prompt_slots:
        add("prompt_kernel.0", config.prompt_width, width + config.prompt_slots)
        add("prompt_kernel.2", width, config.prompt_width)

    hidden = config.predictor_width
    add("decoder.prediction.embed", config.blank + 1, hidden, bias=False)
    for index in range(config.predictor_layers):
        for source in ("ih", "hh"):
            shapes[f"decoder.prediction.dec_rnn.lstm.weight_{source}_l{index}"] = (4 * hidden, hidden)
            shapes[f"decoder.prediction.dec_rnn.lstm.bias_{source}_l{index}"] = (4 * hidden,)
    add("joint.enc", config.joint_width, width)
    add("joint.pred", config.joint_width, hidden)
    add("joint.joint_net.2", config.joint_outputs, config.joint_width)
    return shapes
