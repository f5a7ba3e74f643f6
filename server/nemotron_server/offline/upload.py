"""A recording whose file stays with its client. The decoder reads and seeks as in any file, and the client is asked
for the blocks. So no size is too large, nothing is written to disk, and each answer can tell of progress."""

import io
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any, BinaryIO

from nemotron_client.protocol.errors import AsrError, InvalidArgumentError, Reason, UnavailableError
from nemotron_client.protocol.results import WireTranscript
from nemotron_client.protocol.uploads import BLOCK_BYTES, UploadAnswer

_KEPT_BLOCKS = 32  # a file is checked and then decoded, and one of no more blocks than this is still sent only once
_ANSWER_SECONDS = 0.5  # the longest that a request waits for news
_IDLE_SECONDS = 60.0
_PAGE_WORDS = 5000  # about 400 kB


class Upload:
    """Stands between the thread that transcribes and the client's requests, which call `exchange`."""

    def __init__(self, size: int, idle_seconds: float = _IDLE_SECONDS) -> None:
        self._size, self._idle_seconds = size, idle_seconds
        self.memory = min(size, _KEPT_BLOCKS * BLOCK_BYTES)
        self._changed = threading.Condition()
        self._last_request = time.monotonic()
        self._wanted: tuple[int, int] | None = None
        self._block = b""
        self._progress: UploadAnswer = {}
        self._pages: deque[UploadAnswer] = deque()
        self._error: AsrError | None = None
        self._over = False  # the client has had its last answer

    # For the thread that transcribes

    def file(self) -> BinaryIO:
        return io.BufferedReader(_BlockFile(self._size, self._fetch), 2**16)

    def report(self, heard: float, seconds: float) -> None:
        """A `Progress`."""
        with self._changed:
            self._raise_if_abandoned()
            heard = max(heard, self._progress.get("heard", 0))  # separate channels are cut at different times
            self._progress = {"heard": round(heard, 3), "duration": round(seconds, 3)}

    def deliver(self, outcome: WireTranscript | AsrError) -> None:
        """Wait until the client has taken the outcome, or has gone."""
        with self._changed:
            if isinstance(outcome, AsrError):
                self._error = self._error or outcome
            else:
                self._pages = _pages(outcome)
            self._changed.notify_all()
            while not self._over and self._changed.wait(self._patience()):
                pass

    def stop(self, error: AsrError) -> None:
        """End it from outside, without waiting for the client."""
        with self._changed:
            self._error, self._over = self._error or error, True
            self._changed.notify_all()

    def _fetch(self, offset: int, count: int) -> bytes:
        with self._changed:
            self._wanted = offset, count
            self._changed.notify_all()
            while self._wanted:
                self._raise_if_abandoned()
                self._changed.wait(self._patience())
            block, self._block = self._block, b""
            return block

    def _patience(self) -> float:
        return self._last_request + self._idle_seconds - time.monotonic()

    def _raise_if_abandoned(self) -> None:
        if not self._error and self._patience() <= 0:
            self._error = expired()
        if self._error:
            raise self._error.with_message(str(self._error))

    # For the client's requests

    def exchange(self, block: bytes, cancel: bool) -> tuple[UploadAnswer, bool]:
        """Take the bytes last asked for, if any. Return the next news and whether more follows, or raise its error."""
        with self._changed:
            self._last_request = time.monotonic()
            if cancel:
                self._error = self._error or UnavailableError("the upload was cancelled", Reason.CANCELLED)
            elif block and self._wanted and len(block) == self._wanted[1]:
                self._block, self._wanted = block, None
            elif block:
                self._error = self._error or InvalidArgumentError(
                    f"the upload asked for {self._wanted[1] if self._wanted else 0} bytes, and got {len(block)}"
                )
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._error or self._wanted or self._pages, _ANSWER_SECONDS)
            if not (self._error or self._pages):
                return self._progress | {"send": self._wanted} if self._wanted else self._progress, True
            self._over = self._over or bool(self._error) or len(self._pages) == 1
            self._changed.notify_all()
            self._raise_if_abandoned()
            return self._pages.popleft(), bool(self._pages)


def expired() -> UnavailableError:
    return UnavailableError(
        f"the upload is gone: its model was reloaded, or no request came for {_IDLE_SECONDS:g} s; start it again",
        Reason.STREAM_EXPIRED,
    )


def _pages(result: WireTranscript) -> deque[UploadAnswer]:
    """A day's words would not fit /dev/shm in one answer."""
    pages: deque[UploadAnswer] = deque([{"segments": []}])
    words = 0
    for segment in result["segments"]:
        if words >= _PAGE_WORDS:
            pages.append({"segments": []})
            words = 0
        pages[-1]["segments"].append(segment)
        words += len(segment["words"])
    pages[-1] |= {"language": result["language"], "heard": result["duration"], "duration": result["duration"]}
    if "boost_left_out" in result:
        pages[-1]["boost_left_out"] = result["boost_left_out"]
    return pages


class _BlockFile(io.RawIOBase):
    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._size, self._fetch, self._position = size, fetch, 0
        self._blocks: OrderedDict[int, bytes] = OrderedDict()  # by offset, the one read longest ago first

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        start = self._position - self._position % BLOCK_BYTES
        if start not in self._blocks:
            if len(self._blocks) == _KEPT_BLOCKS:
                self._blocks.popitem(last=False)
            self._blocks[start] = self._fetch(start, min(BLOCK_BYTES, self._size - start))
        self._blocks.move_to_end(start)
        data = memoryview(self._blocks[start])[self._position - start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
