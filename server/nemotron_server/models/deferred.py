"""Work that goes on after `execute` has returned, on a thread each."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import triton_python_backend_utils as pb_utils

from nemotron_server.crashes import describe_crash
from nemotron_server.launcher.drain import hold_off_stop
from nemotron_server.models.edge import Request, Response, guarded, respond

_IDLE_SECONDS = 5.0


def send_all(senders: Sequence[Any], responses: Sequence[Response]) -> None:
    """Answer requests whose `execute` gave None. One that cannot be answered keeps no other waiting."""
    for sender, response in zip(senders, responses, strict=True):
        try:
            sender.send(response, flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        except pb_utils.TritonModelException as error:
            pb_utils.Logger.log_error(describe_crash(error))


class Deferred:
    """No work waits for a thread. One that is done waits a while for more, as a new one costs 0.2 ms of CPU time."""

    def __init__(self, on_idle: Callable[[], None] = lambda: None) -> None:
        """The last thread calls `on_idle` as it ends."""
        self._changed, self._on_idle = threading.Condition(), on_idle
        self._threads: set[threading.Thread] = set()
        self._offered: deque[Callable[[], None]] = deque()
        self._running, self._closing = 0, False
        self._busy = ExitStack()  # holds off a drain while anything runs

    def run(self, work: Callable[[], None]) -> None:
        with self._changed:
            if self._running == len(self._threads):
                (thread := threading.Thread(target=self._serve)).start()
                self._threads.add(thread)
            if not self._running:
                self._busy = hold_off_stop()
            self._running += 1
            self._offered.append(work)
            self._changed.notify()

    def answer(self, request: Request, work: Callable[[Any], Sequence[Any]]) -> None:
        """Send the outputs that `work` returns. It is given the request's sender, to ask about cancellation."""
        sender = request.get_response_sender()
        self.run(lambda: send_all([sender], guarded(lambda _: [respond(work(sender))], [sender])))

    def wait(self) -> None:
        """Let the work end, and its threads."""
        with self._changed:
            self._closing, threads = True, list(self._threads)
            self._changed.notify_all()
        for thread in threads:
            thread.join()

    def _serve(self) -> None:
        while work := self._next():
            try:
                work()
            except Exception as error:
                pb_utils.Logger.log_error(describe_crash(error))
            del work  # it holds a recording
            with self._changed:
                self._running -= 1
                if not self._running:
                    self._busy.close()
        if not self._threads:
            self._on_idle()

    def _next(self) -> Callable[[], None] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._offered or self._closing, _IDLE_SECONDS)
            if self._offered:
                return self._offered.popleft()
            self._threads.remove(threading.current_thread())
            return None
