"""What the check has found so far. One failure is recorded, and the rest still runs."""

import gc
import time
import traceback
from collections.abc import Callable

import torch

from nemotron_export.progress import say, step
from nemotron_perf.bench.results import Row, brief_table


class Findings:
    def __init__(self, last_start_seconds: float) -> None:
        self.tables: dict[str, list[Row]] = {}
        self.notes: list[str] = []
        self.failed = False
        self._deadline = time.monotonic() + last_start_seconds

    def measure(self, table: str, row: Row, measurement: Callable[[], Row]) -> Row:
        """Add `row`, completed by `measurement`, and return the new figures."""
        name = " ".join(map(str, [table, *row.values()]))
        figures: Row = {}
        if time.monotonic() > self._deadline:
            self.skip(name, "out of time; raise --minutes")
            return figures
        try:
            with step(name):
                figures = measurement()
                say(f"  {figures}")
            self.tables.setdefault(table, []).append(row | figures)
        except Exception as error:
            traceback.print_exc()
            self.notes.append(f"FAILED {name}: {error}")
            self.failed = True
        gc.collect()
        torch.cuda.empty_cache()
        return figures

    def skip(self, name: str, reason: object) -> None:
        self.notes.append(f"SKIPPED {name}: {reason}")

    def __str__(self) -> str:
        tables = [f"\n{name}\n{brief_table(name, rows)}" for name, rows in self.tables.items()]
        return "\n".join([*tables, "", *self.notes])
