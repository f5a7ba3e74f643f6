"""Runs the two directions of a call side by side, so that neither outlives it."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any

Work = Coroutine[Any, Any, None]


async def first_of(*work: Work) -> None:
    await _run(work, asyncio.FIRST_COMPLETED)


async def all_of(*work: Work) -> None:
    await _run(work, asyncio.FIRST_EXCEPTION)


async def _run(work: Sequence[Work], until: str) -> None:
    """Unlike a TaskGroup, this raises an error as itself: both directions of a failed stream raise the same one."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=until)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
