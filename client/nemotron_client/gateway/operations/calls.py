"""Each call's id and trace context, which go on to Triton, and its line in the access log and in the metrics.

Nothing that a caller said or wrote is recorded: no query, no model name, and no error's message, which may quote one.
"""

import asyncio
import json
import logging
import re
import secrets
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime

from prometheus_client import Counter, Gauge, Histogram

from nemotron_client.protocol.errors import AsrError
from nemotron_client.sdk.credentials import REQUEST_ID

_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3600)
_CALLS = Counter("nemotron_gateway_calls", "Calls that have ended", ["route", "prefix", "status"])
_OPEN = Gauge("nemotron_gateway_open_calls", "Calls in progress", ["route"])
_DURATION = Histogram("nemotron_gateway_call_seconds", "How long calls lasted", ["route"], buckets=_SECONDS)
_LEFT_OUT = Counter("nemotron_gateway_phrases_left_out", "Boost phrases that the model cannot write", ["prefix"])
# A header that does not have its form is not passed on.
_FORMS = {
    REQUEST_ID: re.compile(r"[\w.:/=+-]{1,128}", re.ASCII),
    "traceparent": re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"),
    "tracestate": re.compile(r"[ -~]{1,512}"),
}
_LOG = logging.getLogger(__name__)


@dataclass
class Call:
    headers: dict[str, str]  # for Triton
    prefix: str | None = None  # of the checkpoint that it has used last
    status: str | None = None  # gRPC's name for it, whatever the protocol
    reason: str | None = None
    left_out: Sequence[str] = ()  # boost phrases

    @property
    def id(self) -> str:
        return self.headers[REQUEST_ID]

    def leave_out(self, phrases: Sequence[str]) -> None:
        """Counted at once, for whoever runs the gateway: most stock clients show their users no sign of it."""
        if phrases and phrases != self.left_out:
            self.left_out = phrases
            _LEFT_OUT.labels(self.prefix or "").inc(len(phrases))

    def failed(self, error: AsrError) -> None:
        self.status, self.reason = error.code, error.reason


_CURRENT: ContextVar[Call] = ContextVar("call")


def current_call() -> Call:
    """The one that this task works for. Outside any call, it is one that nobody records."""
    return _CURRENT.get(None) or Call({})


def start_access_log() -> None:
    _LOG.addHandler(logging.StreamHandler(sys.stdout))
    _LOG.setLevel(logging.INFO)
    _LOG.propagate = False


@contextmanager
def recorded(route: str, headers: Mapping[str, str], peer: str | None) -> Iterator[Call]:
    given = {name: value for name, form in _FORMS.items() if form.fullmatch(value := headers.get(name, ""))}
    call, started = Call({REQUEST_ID: f"req_{secrets.token_hex(12)}"} | given), time.monotonic()
    outside, still_open = _CURRENT.set(call), _OPEN.labels(route)
    still_open.inc()
    try:
        yield call
    except AsrError as error:
        call.failed(error)
        raise
    except BaseException as error:
        call.status = call.status or ("CANCELLED" if isinstance(error, asyncio.CancelledError) else "INTERNAL")
        raise
    finally:
        _CURRENT.reset(outside)
        still_open.dec()
        _record(call, route, peer, time.monotonic() - started)


def _record(call: Call, route: str, peer: str | None, seconds: float) -> None:
    status = call.status or "OK"
    _CALLS.labels(route, call.prefix or "", status).inc()
    _DURATION.labels(route).observe(seconds)
    if _LOG.isEnabledFor(logging.INFO):
        line = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "id": call.id,
            "trace_id": call.headers.get("traceparent", "")[3:35] or None,
            "peer": peer,
            "route": route,
            "prefix": call.prefix,
            "status": status,
            "reason": call.reason,
            "phrases_left_out": len(call.left_out),
            "seconds": round(seconds, 3),
        }
        _LOG.info(json.dumps(line))
