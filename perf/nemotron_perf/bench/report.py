"""One self-contained HTML page of results, with a throughput-latency plot for each sweep."""

import json
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_perf import page
from nemotron_perf.bench.results import Row, cells, flatten


class Plot(NamedTuple):
    series: str  # the column that tells lines apart
    throughput: str
    latency: str  # the column, with a place for the percentile
    x_label: str
    y_label: str


_PLOTS = {
    "offline": Plot("protocol", "rtfx", "p{}_ms", "RTFx", "Request latency (ms)"),
    "streaming": Plot("latency_ms", "streams", "p{}_ms", "Streams", "Chunk latency (ms)"),
    "trials": Plot("latency_ms", "streams", "chunk_ms.p{}", "Streams", "Chunk latency (ms)"),
}
_DESCRIPTIONS = ("checkpoint", "hardware", "versions", "server", "audio", "settings")


def write_report(results: Sequence[Path], output: Path) -> None:
    sections = []
    for path in results:
        try:
            sections.append(_section(json.loads(path.read_bytes())))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{path} is not a result of nemotron-asr bench ({error!r:.80})") from None
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text("\n".join([page.head("nemotron-asr benchmarks"), *sections]), "utf-8")
    print(output)


def _section(result: dict[str, Any]) -> str:
    hardware = result["hardware"]
    machine = ", ".join([*(gpu["name"] for gpu in hardware["gpus"]), f"{hardware['cores']} cores of {hardware['cpu']}"])
    summary = "; ".join(filter(None, [result["label"], page.checkpoint_of(result), machine, result["time"]]))
    parts = [f"<h2>{escape(result['measurement'].capitalize())}</h2><p>{escape(summary)}</p>"]
    for name, rows in result["tables"].items():
        parts += [f"<h3>{escape(name.capitalize())}</h3>"] * (len(result["tables"]) > 1)
        parts += [_image(_PLOTS[name], rows) if name in _PLOTS else "", page.table(cells(rows))]
    facts = [[name, str(value)] for name, value in flatten({key: result.get(key) for key in _DESCRIPTIONS}).items()]
    parts.append(f"<details><summary>Measured on</summary>{page.table([['name', 'value'], *facts])}</details>")
    return "\n".join(parts)


def _image(plot: Plot, rows: Sequence[Row]) -> str:
    # A full server answers only some of the streams, so its latencies belong to no level.
    rows = [row for row in rows if plot.latency.format(50) in row and row.get("verdict") != "server full"]
    if not rows:
        return ""
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    for index, series in enumerate(dict.fromkeys(row[plot.series] for row in rows)):
        line = [row for row in rows if row[plot.series] == series]
        for rank, style in ((50, "o-"), (99, "^--")):
            points = [row[plot.throughput] for row in line], [row[plot.latency.format(rank)] for row in line]
            axes.plot(*points, style, color=f"C{index}", label=f"{plot.series} {series}, p{rank}")
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label, yscale="log", xlim=(0, None))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    axes.grid(which="both", alpha=0.3)
    return page.image(figure, f"{plot.y_label} against {plot.x_label}")
