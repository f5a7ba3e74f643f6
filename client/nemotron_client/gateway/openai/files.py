"""/v1/audio/transcriptions."""

import json
import zlib
from collections.abc import Iterable, Iterator
from statistics import fmean

from aiohttp import web

from nemotron_client.gateway.backend import left_out_field, left_out_header
from nemotron_client.gateway.http import BACKEND
from nemotron_client.gateway.openai.fields import languages, logprob, logprobs, usage
from nemotron_client.gateway.openai.form import Form, read_form
from nemotron_client.gateway.operations.calls import current_call
from nemotron_client.protocol.languages import parse_language
from nemotron_client.protocol.results import Segment, Transcript, Word
from nemotron_client.subtitles.formats import to_srt, to_vtt
from nemotron_client.text_files import Json


async def transcribe(request: web.Request) -> web.Response:
    backend = request.app[BACKEND]
    backend.limits.check_upload(request.content_length or 0)
    with backend.limits.upload() as hold:
        form, options = await read_form(request, hold)
        chosen = await backend.serving(form.model, "offline")
        transcript = await chosen.client.transcribe(form.file, encoding="file", **options)
    current_call().leave_out(transcript.boost_left_out)
    response = _response(transcript, form)
    response.headers.update(left_out_header(transcript.boost_left_out))
    return response


def _response(transcript: Transcript, form: Form) -> web.Response:
    left_out = left_out_field(transcript.boost_left_out)
    if form.stream:
        return web.Response(text=_events(transcript, form), content_type="text/event-stream")
    match form.response_format:
        case "json":
            details = {"languages": languages(transcript.language), "usage": usage(transcript.duration)}
            details |= _included(form, _words(transcript))
            return web.json_response({"text": transcript.text} | details | left_out)
        case "verbose_json":
            return web.json_response(_verbose(transcript, form) | left_out)
        case "text":
            return web.Response(text=f"{transcript.text}\n")
        case "srt":
            return web.Response(text=to_srt(transcript))
        case "vtt":
            return web.Response(text=to_vtt(transcript))


def _words(transcript: Transcript) -> Iterator[Word]:
    return (word for segment in transcript.segments for word in segment.words)


def _included(form: Form, words: Iterable[Word], begins_text: bool = True) -> Json:
    return {"logprobs": logprobs(words, begins_text)} if form.include else {}


def _events(transcript: Transcript, form: Form) -> str:
    """The file is recognised offline as ever, which is faster and more accurate than a stream of it would be."""
    events: list[Json] = [
        {"type": "transcript.text.delta", "delta": f" {segment.text}" if index else segment.text}
        | _included(form, segment.words, begins_text=not index)
        for index, segment in enumerate(transcript.segments)
    ]
    events.append(
        {"type": "transcript.text.done", "text": transcript.text, "languages": languages(transcript.language)}
        | _included(form, _words(transcript))
    )
    return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, events), "[DONE]"))


def _verbose(transcript: Transcript, form: Form) -> Json:
    language = parse_language(transcript.language or form.spoken or "")._replace(subtags=())
    result: Json = {
        "task": "transcribe",
        "language": language.name.lower() if language.real else "unknown",
        "duration": transcript.duration,
        "text": transcript.text,
        "usage": usage(transcript.duration),
    }
    granularities = form.timestamp_granularities or ["segment"]
    if "segment" in granularities:
        result["segments"] = [_segment(*numbered, form.word_timestamps) for numbered in enumerate(transcript.segments)]
    if "word" in granularities or form.word_timestamps:
        result["words"] = [{"word": word.word, "start": word.start, "end": word.end} for word in _words(transcript)]
    return result


def _segment(index: int, segment: Segment, with_words: bool) -> Json:
    """Whisper's segments each begin with a space, and its clients join them without one."""
    text = segment.text.encode()
    return {
        "id": index,
        "start": segment.start,
        "end": segment.end,
        "text": f" {segment.text}",
        "avg_logprob": fmean(map(logprob, segment.words)),
        "compression_ratio": len(text) / len(zlib.compress(text)),
        # Typed clients require these, which only Whisper's decoder has.
        "seek": 0,
        "tokens": [],
        "temperature": 0.0,
        "no_speech_prob": 0.0,
        **({} if segment.channel is None else {"channel": segment.channel}),
        **({"words": list(map(_whisper_word, segment.words))} if with_words else {}),
    }


def _whisper_word(word: Word) -> Json:
    return {"word": f" {word.word}", "start": word.start, "end": word.end, "probability": word.confidence}
