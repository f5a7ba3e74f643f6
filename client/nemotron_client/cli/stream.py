"""`nemotron-asr stream`: a file, stdin or a microphone, sent as a live stream."""

import io
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from nemotron_client.audio import SoundFile
from nemotron_client.cli.connection_arguments import client_arguments
from nemotron_client.cli.live_text import show_updates
from nemotron_client.cli.live_translation import show_translation
from nemotron_client.cli.microphone import record
from nemotron_client.cli.option_arguments import chosen_options, report_left_out
from nemotron_client.cli.translation_arguments import translation_settings
from nemotron_client.headerless import with_encoding_of
from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.protocol.options import SAMPLE_BYTES, SAMPLE_RATE, Encoding, Options, default_sample_rate
from nemotron_client.protocol.results import Update
from nemotron_client.sdk.client import Client
from nemotron_client.sdk.wire import WAV_HEADER_BYTES, is_wav

_PACKET_SECONDS = 0.02


def run(args: Namespace) -> None:
    if args.microphone is None:
        _stream(args, *_read(args))
        return
    if args.encoding or args.sample_rate:
        raise InvalidArgumentError("a microphone has its own encoding and rate; leave those options out")
    with record(args.microphone or None) as (chunks, sample_rate):
        _stream(args, chunks, "pcm_s16le", sample_rate)


def _read(args: Namespace) -> tuple[Iterable[bytes], Encoding, int]:
    # Unbuffered, because Python aborts at exit if a thread is blocked in a buffered read. Closed by the exit, too.
    source: BinaryIO = io.FileIO(sys.stdin.fileno() if args.file == "-" else args.file)
    given = Options(encoding=args.encoding, sample_rate=args.sample_rate, allow_truncated=args.allow_truncated)
    options = with_encoding_of(Path(args.file), given)
    encoding: Encoding = options.encoding or "file"
    if args.file == "-" and not args.encoding:
        source = cast(BinaryIO, peeked := _PeekedPipe(source, WAV_HEADER_BYTES))
        encoding = "file" if is_wav(peeked.head) else "pcm_s16le"

    chunks: Iterable[bytes]
    if encoding in SAMPLE_BYTES:
        sample_rate = options.sample_rate or default_sample_rate(encoding)
        chunks = iter(lambda: source.read(io.DEFAULT_BUFFER_SIZE), b"")
    else:
        if args.sample_rate:
            raise InvalidArgumentError("--sample-rate is for raw audio; give --encoding too, or leave it out")
        sound, encoding, sample_rate = SoundFile(source, options), "pcm_f32le", SAMPLE_RATE
        if sound.size:  # not a pipe
            sound.checked_seconds()
        chunks = (samples.tobytes() for samples in sound.mono())
    if args.realtime:
        chunks = in_real_time(chunks, sample_rate * SAMPLE_BYTES[encoding])
    return chunks, encoding, sample_rate


def _stream(args: Namespace, chunks: Iterable[bytes], encoding: Encoding, sample_rate: int) -> None:
    options = chosen_options(args, "stream")
    options.update(encoding=encoding, sample_rate=sample_rate)
    del options["allow_truncated"]  # the file is read here
    with Client(**client_arguments(args)) as client:
        _show(args, _with_notices(client.transcribe_stream(chunks, **options)))


def _with_notices(updates: Iterable[Update]) -> Iterator[Update]:
    for update in updates:
        report_left_out(update.boost_left_out)
        yield update


def _show(args: Namespace, updates: Iterable[Update]) -> None:
    if not (settings := translation_settings(args)):
        show_updates(updates)
        return
    from nemotron_client.translation.translator import Translator  # its HTTP client is slow to import

    with Translator(settings) as translator:
        events = translator.translate(updates, source=args.language, target=args.translate_to)
        if failed := show_translation(events, args.language or "auto", args.translate_to):
            raise AsrError(f"the translation is incomplete; utterances that failed: {failed}")


def in_real_time(chunks: Iterable[bytes], bytes_per_second: int) -> Iterator[bytes]:
    """Yield small packets, each when a microphone would have finished recording it."""
    size = round(bytes_per_second * _PACKET_SECONDS)
    due = time.monotonic()
    for chunk in chunks:
        for offset in range(0, len(chunk), size):
            packet = chunk[offset : offset + size]
            due += len(packet) / bytes_per_second
            time.sleep(max(0, due - time.monotonic()))
            yield packet


class _PeekedPipe:
    """A pipe whose first bytes can be looked at and still be read."""

    def __init__(self, pipe: BinaryIO, size: int) -> None:
        self._pipe = pipe
        self.head = b""
        while len(self.head) < size and (more := pipe.read(size - len(self.head))):
            self.head += more

    def read(self, size: int) -> bytes:
        data, self.head = self.head[:size], self.head[size:]
        return data or self._pipe.read(size)
