"""A result is a JSON object whose `tables` hold flat rows. This picks and formats what is shown of them."""

from collections.abc import Mapping, Sequence
from typing import Any

Row = dict[str, Any]

_BRIEF = {
    "trials": (
        *("latency_ms", "streams", "verdict", "late_share", "chunk_ms.p50", "chunk_ms.p99"),
        *("first_word_ms.p95", "final_ms.p95", "differing_share", "first_error"),
    ),
    "burst": (
        *("latency_ms", "streams", "verdict", "burst.offline.rtfx", "burst.late_share"),
        *("burst.chunk_ms_before.p99", "burst.chunk_ms.p99", "differing_share", "first_error"),
    ),
}


def flatten(values: Mapping[str, Any], prefix: str = "") -> Row:
    """Join nested names with dots, and leave out what was not measured."""
    row: Row = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            row |= flatten(value, f"{prefix}{name}.")
        elif value is not None:
            row[prefix + name] = value
    return row


def cells(rows: Sequence[Row]) -> list[list[str]]:
    """The header, then each row as text."""
    columns = sorted(dict.fromkeys(column for row in rows for column in row), key=lambda column: "error" in column)
    return [columns, *([_text(column, row.get(column, "")) for column in columns] for row in rows)]


def brief_table(name: str, rows: Sequence[Row]) -> str:
    if name in _BRIEF:
        rows = [{column: row[column] for column in _BRIEF[name] if column in row} for row in rows]
    table = cells(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


def _text(column: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2%}" if column.endswith(("share", "busy")) else f"{value:,.1f}"
    return str(value)
