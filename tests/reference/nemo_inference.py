"""Runs one case through NeMo, in one masked pass, or as its buffered streaming script does."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from cases import FRAME_MS, FRAME_SAMPLES, Case, Context
from nemo.collections.asr.parts.utils.rnnt_utils import batched_hyps_to_hypotheses
from nemo.collections.asr.parts.utils.streaming_utils import ContextSize, StreamingBatchedAudioBuffer
from omegaconf import OmegaConf


def keep_token_details(model) -> None:
    """Makes the greedy decoder keep durations and max_prob confidences. Tokens are unaffected."""
    details = {
        "tdt_include_token_duration": True,
        "confidence_cfg": {"preserve_frame_confidence": True, "method_cfg": {"name": "max_prob", "alpha": 1.0}},
    }
    model.change_decoding_strategy(OmegaConf.merge(OmegaConf.to_container(model.cfg.decoding), details), verbose=False)


def cache_context(model, latency_ms: int) -> tuple[int, int]:
    """The left and right frames that a cache-aware model lists for a latency."""
    listed = {FRAME_MS * (right + 1): (left, right) for left, right in model.cfg.encoder.att_context_size}
    if latency_ms not in listed:
        raise ValueError(f"the checkpoint lists {sorted(listed)} ms, not {latency_ms}")
    return listed[latency_ms]


@contextmanager
def chunk_mask(model, context: Context | tuple[int, int] | None) -> Iterator[None]:
    """Like NeMo's script, leaves attention full for a model that was not trained with the mask."""
    offline = model.encoder.att_context_size
    if context and model.cfg.encoder.att_context_style != "regular":
        model.encoder.set_default_att_context_size(list(context))
    try:
        yield
    finally:
        model.encoder.set_default_att_context_size(offline)


@torch.no_grad()
def encode(model, audio: torch.Tensor, language: str | None) -> torch.Tensor:
    """Audio [1, samples] to its valid frames after the prompt, [frames, width]."""
    # `transcribe(target_lang=...)` loses the language in NeMo 3.0.0, so the prompt goes to `forward`.
    prompt = {}
    if language:
        prompt["prompt_indices"] = torch.tensor([model.cfg.model_defaults.prompt_dictionary[language]])
    frames, lengths = model(input_signal=audio, input_signal_length=torch.tensor([audio.shape[1]]), **prompt)
    return frames[0].T[: lengths[0]]


def encode_steps(model, case: Case) -> list[torch.Tensor]:
    """The frames that each step decodes, [frames, width]. Offline there is one step."""
    if case.latency_ms:
        # One masked pass, because NeMo's own cache-aware streaming drops the tail.
        with chunk_mask(model, cache_context(model, case.latency_ms)):
            return [encode(model, case.audio(), case.language)]
    if case.context is None:
        return [encode(model, case.audio(), case.language)]
    with chunk_mask(model, case.context):
        return [encode(model, window, case.language)[decoded] for window, decoded in _windows(case)]


def _windows(case: Case) -> Iterator[tuple[torch.Tensor, slice]]:
    """Each step's audio and the frames of it to decode, from NeMo's own buffer."""
    audio = case.audio()
    context = ContextSize(*(frames * FRAME_SAMPLES for frames in case.context))
    buffer = StreamingBatchedAudioBuffer(1, context, audio.dtype, audio.device)
    start, end = 0, context.chunk + context.right
    while start < case.samples:
        packet, last = audio[:, start:end], end >= case.samples
        buffer.add_audio_batch_(packet, torch.tensor([packet.shape[1]]), last, torch.tensor([last]))
        held = buffer.context_size.subsample(FRAME_SAMPLES)
        # The script mixes the buffer's two sets of books, which disagree when there is no right context.
        assert buffer.context_size.left == buffer.context_size_batch.left.item(), f"NeMo is no reference for {case}"
        yield buffer.samples, slice(held.left, None if last else held.left + held.chunk)
        start, end = end, end + context.chunk


@torch.no_grad()
def decode_steps(model, steps: list[torch.Tensor]) -> list:
    """One NeMo Hypothesis a step, with the decoder's state carried across. Timestamps count from the first step."""
    hypotheses, state = [], None
    for frames in steps:
        batch, state = model.decoding.decoding.decoding_computer(frames[None], torch.tensor([len(frames)]), state)
        hypotheses += batched_hyps_to_hypotheses(batch, batch_size=1)
    return hypotheses


def result(model, case: Case, hypotheses: list) -> dict:
    """A case and NeMo's answer, as they are stored."""
    tokens = [token for step in hypotheses for token in step.y_sequence.tolist()]
    row = {"clips": case.clips, "samples": case.samples, "language": case.language}
    if case.context:
        row["context"] = case.context
    if case.latency_ms:
        row["latency_ms"] = case.latency_ms
    row |= {"tokens": tokens, "frames": [frame for step in hypotheses for frame in step.timestamp.tolist()]}
    if model.joint.num_extra_outputs:
        row["durations"] = [duration for step in hypotheses for duration in step.token_duration.tolist()]
    tag = model.decoding.lang_tag_pattern if model.decoding.strip_lang_tags else None
    if model.cfg.encoder.att_context_style == "chunked_limited":
        row["tags"] = [piece for piece in model.tokenizer.ids_to_tokens(tokens) if tag and tag.fullmatch(piece)]
    if is_streaming(row):
        text = model.tokenizer.ids_to_text(tokens)
        return row | {"text": tag.sub("", text).strip() if tag else text}
    if (confidences := hypotheses[0].non_blank_step_confidence_precomputed) is not None:
        row["confidences"] = [round(confidence, 6) for confidence in confidences]
    return row | {"text": model.decoding.decode_tokens_to_str_with_strip_punctuation(tokens)}


def is_streaming(row: dict) -> bool:
    return "context" in row or "latency_ms" in row


def write_results(rows: list[dict], path: Path) -> None:
    """One case a line, so that a diff shows which cases changed."""
    lines = {"offline": [], "streaming": []}
    for row in rows:
        lines["streaming" if is_streaming(row) else "offline"].append(json.dumps(row, ensure_ascii=False))
    sections = [f'"{mode}": [\n' + ",\n".join(cases) + "\n]" for mode, cases in lines.items()]
    path.write_text("{" + ",\n".join(sections) + "}\n", "utf-8")
