"""Progress on stderr: a line when a step starts, and its time when it ends."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def step(name: str) -> Iterator[None]:
    say(f"{name} ...")
    started = time.monotonic()
    yield
    say(f"  {time.monotonic() - started:.1f} s")
