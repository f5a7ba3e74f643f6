"""NeMo's own modules around given weights, as a throughput baseline. NeMo is imported only on use."""

from typing import Any

import numpy as np
import numpy.typing as npt
import torch

MELS = 128
MAX_SYMBOLS = 10


class NemoPeer:
    """NeMo set up for speed: a bf16 network after fp32 features, batches sorted by length, a CUDA-graph decoder.

    `weights` has NeMo's tensor names, without the preprocessor's buffers or a prompt block. `vocabulary_size` leaves
    out the blank. `durations` is empty for an RNNT. `sdpa` turns on NeMo's optional fused attention.
    """

    def __init__(
        self,
        weights: dict[str, torch.Tensor],
        vocabulary_size: int,
        durations: tuple[int, ...],
        use_bias: bool,
        xscaling: bool,
        layers: int,
        width: int,
        device: torch.device | str,
        *,
        dtype: torch.dtype = torch.bfloat16,
        sdpa: bool = False,
    ) -> None:
        from nemo.collections.asr import modules

        joint_width, predictor_width = weights["joint.pred.weight"].shape
        encoder = modules.ConformerEncoder(
            feat_in=MELS,
            n_layers=layers,
            d_model=width,
            n_heads=len(weights["encoder.layers.0.self_attn.pos_bias_u"]),
            subsampling="dw_striding",
            subsampling_factor=8,
            subsampling_conv_channels=len(weights["encoder.pre_encode.conv.0.weight"]),
            conv_kernel_size=weights["encoder.layers.0.conv.depthwise_conv.weight"].shape[-1],
            use_bias=use_bias,
            xscaling=xscaling,
            use_pytorch_sdpa=sdpa,
        )
        predictor = modules.RNNTDecoder({"pred_hidden": predictor_width, "pred_rnn_layers": 2}, vocabulary_size)
        joint = modules.RNNTJoint(
            {
                "encoder_hidden": width,
                "pred_hidden": predictor_width,
                "joint_hidden": joint_width,
                "activation": "relu",
                "dropout": 0.2,  # idle at inference, but it makes the output layer `joint_net.2`, as in the checkpoints
            },
            num_classes=vocabulary_size,
            num_extra_outputs=len(durations),
        )
        network = torch.nn.ModuleDict({"encoder": encoder, "decoder": predictor, "joint": joint})
        network.load_state_dict(weights)
        network.requires_grad_(False).eval().to(device, dtype)

        self._device, self._dtype = torch.device(device), dtype
        self._features = modules.AudioToMelSpectrogramPreprocessor(
            window_size=0.025, features=MELS, n_fft=512, dither=0.0, pad_to=0
        )
        self._features.eval().to(device)
        self._encoder = encoder
        self._decoder = _greedy_decoder(predictor, joint, vocabulary_size, durations)

    @property
    def cuda_graphs(self) -> str | None:
        """NeMo falls back from "full_graph" by itself, so a report should quote this after the run."""
        mode = self._decoder.cuda_graphs_mode
        return mode.value if mode and self._device.type == "cuda" else None

    @torch.inference_mode()
    def transcribe(self, clips: list[npt.NDArray[np.float32]], batch_size: int) -> list[list[int]]:
        """Token ids for each 16 kHz clip, in the order given. The first call captures the decoder's graph."""
        # Longest first, so that the graph is captured once, at its largest shape.
        order = sorted(range(len(clips)), key=lambda index: -len(clips[index]))
        tokens: dict[int, list[int]] = {}
        for start in range(0, len(order), batch_size):
            batch = order[start : start + batch_size]
            tokens.update(zip(batch, self._transcribe_batch([clips[index] for index in batch]), strict=True))
        return [tokens[index] for index in range(len(clips))]

    def _transcribe_batch(self, clips: list[npt.NDArray[np.float32]]) -> list[list[int]]:
        from nemo.collections.asr.parts.utils.rnnt_utils import batched_hyps_to_hypotheses

        lengths = torch.tensor([len(clip) for clip in clips])
        audio = torch.zeros(len(clips), int(lengths.max()), pin_memory=self._device.type == "cuda")
        for row, clip in zip(audio.numpy(), clips, strict=True):
            row[: len(clip)] = clip
        lengths = lengths.to(self._device)
        features, lengths = self._features(input_signal=audio.to(self._device, non_blocking=True), length=lengths)
        frames, lengths = self._encoder(audio_signal=features.to(self._dtype), length=lengths)
        hypotheses, _ = self._decoder(frames.transpose(1, 2), lengths)
        return [hypothesis.y_sequence.tolist() for hypothesis in batched_hyps_to_hypotheses(hypotheses, len(clips))]


def _greedy_decoder(predictor: Any, joint: Any, blank: int, durations: tuple[int, ...]) -> Any:
    """The label-looping core of NeMo's `greedy_batch` strategy, with its default of CUDA graphs."""
    from nemo.collections.asr.parts.submodules.rnnt_greedy_decoding import GreedyBatchedRNNTInfer, GreedyBatchedTDTInfer

    if durations:
        return GreedyBatchedTDTInfer(predictor, joint, blank, list(durations), MAX_SYMBOLS).decoding_computer
    return GreedyBatchedRNNTInfer(predictor, joint, blank, MAX_SYMBOLS).decoding_computer
