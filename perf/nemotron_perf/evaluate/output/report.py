"""One self-contained HTML page of a result, with the aligned differences of its worst clips."""

from collections.abc import Sequence
from html import escape

from matplotlib.figure import Figure

from nemotron_client.text_files import Json
from nemotron_perf import page
from nemotron_perf.bench.results import cells, flatten
from nemotron_perf.evaluate.output.tables import analysis_tables, score_tables

_SHOWN_CLIPS = 200  # of each run, so that the page stays quick to open
_LEADING_CLIPS = 10
_PLOTTED_GROUPS = 8
_STYLE = """del{background:#fdd;color:#900}ins{background:#dfd;color:#060;text-decoration:none}h3{margin-bottom:0}
article{border-top:1px solid #ddd;padding:.5em 0;overflow-wrap:anywhere}article p{margin:.2em 0}small{color:#555}
summary{cursor:pointer;padding:.4em 0;font-weight:600}.error{color:#b00}.tables{display:flex;flex-wrap:wrap;gap:0 3em}
section{max-width:100%}article:target{background:#ffc}td:first-child{white-space:nowrap}"""


def html_report(result: Json) -> str:
    runs = result["runs"]
    parts = [page.head("nemotron-asr evaluation", _STYLE)]
    summary = page.checkpoint_of(result), ", ".join(result["settings"]["manifests"]), result["time"]
    parts.append(_paragraph("; ".join(filter(None, summary))))
    if result["failed"]:
        parts.append('<p class="error">Some clips failed. Their missing words count as deleted; they are listed below.')
    for index, (title, rows) in enumerate(score_tables(result).items()):
        parts += [f"<h2>{escape(title)}</h2>", page.table(cells(rows))]
        parts += [_plot(runs)] if index == 0 and any(run["latency_ms"] for run in runs) else []
    ranked = [sorted(run["transcripts"], key=_badness, reverse=True) for run in runs]
    parts.append("<h2>Clips, the worst first</h2>")
    parts += [_ranking(run["name"], clips, index) for index, (run, clips) in enumerate(zip(runs, ranked, strict=True))]
    parts.append('<h2>Errors</h2><div class="tables">')
    parts += [
        f"<section><h3>{escape(title)}</h3>{page.table(cells(rows))}</section>"
        for title, rows in analysis_tables(result).items()
    ]
    parts.append("</div><h2>Differences</h2><p>After normalisation: <del>the reference</del> <ins>the transcript</ins>")
    for run in result.get("comparison", ()):
        changed = [_changed(**pair) for pair in run["changed"][:_SHOWN_CLIPS]]
        parts.append(_listing(f"{run['name']}: clips changed since the baseline", changed, len(run["changed"])))
    for index, (run, clips) in enumerate(zip(runs, ranked, strict=True)):
        shown = [_clip(clip, _anchor(index, rank)) for rank, clip in enumerate(clips) if _is_shown(clip, rank)]
        parts.append(_listing(f"{run['name']}: clips", shown, sum(map(_differs, clips)), opened=index == 0))
    facts = flatten({key: result.get(key) for key in ("checkpoint", "version", "scoring", "settings")})
    table = page.table([["name", "value"], *([name, str(value)] for name, value in facts.items())])
    return "\n".join([*parts, f"<details><summary>Settings</summary>{table}</details>"])


def _plot(runs: Sequence[Json]) -> str:
    """All the clips, and each dataset and language if there are few. Offline is a dashed level."""
    runs = sorted(runs, key=lambda run: run["latency_ms"] or 0)
    series = {"all clips": [run["wer"] for run in runs]}
    if 1 < len(runs[0]["groups"]) <= _PLOTTED_GROUPS:
        for groups in zip(*(run["groups"] for run in runs), strict=True):
            series[f"{groups[0]['language']}, {groups[0]['dataset']:.40}"] = [group["wer"] for group in groups]
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    latencies = [run["latency_ms"] for run in runs if run["latency_ms"]]
    for index, (label, wers) in enumerate(series.items()):
        color, width = (f"C{index - 1}", 1.0) if index else ("black", 2.0)
        axes.plot(latencies, wers[-len(latencies) :], "o-", color=color, linewidth=width, label=label)
        if not runs[0]["latency_ms"] and wers[0] is not None:
            axes.axhline(wers[0], color=color, linewidth=width, linestyle="--")
    if not runs[0]["latency_ms"]:
        axes.plot([], [], "--", color="gray", label="offline")
    axes.set(xlabel="Latency (ms)", ylabel="WER (%)", xscale="log")
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.set_xticks(latencies, list(map(str, latencies)))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    return page.image(figure, "WER against latency")


def _badness(clip: Json) -> tuple[bool, float, int]:
    """A clip with no reference words has no WER, so each word heard in it counts as 100 %."""
    return bool(clip["error"]), clip["errors"] / max(clip["words"], 1), clip["errors"]


def _differs(clip: Json) -> bool:
    return bool(clip["errors"] or clip["error"] or "translation" in clip)


def _is_shown(clip: Json, rank: int) -> bool:
    return rank < _SHOWN_CLIPS and _differs(clip)


def _anchor(run: int, rank: int) -> str:
    return f"clip-{run}-{rank}"


def _wer(clip: Json) -> str:
    return f"{clip['wer']:.1f} %" if clip["words"] else "none"


def _ranking(name: str, clips: Sequence[Json], run: int) -> str:
    """Every clip's WER. A clip's name leads to its differences."""
    rows = []
    for rank, clip in enumerate(clips):
        file = escape(clip["audio_filepath"])
        file = f'<a href="#{_anchor(run, rank)}">{file}</a>' if _is_shown(clip, rank) else file
        wer = "failed" if clip["error"] else _wer(clip)
        rows.append(f"<tr><td>{wer}<td>{clip['errors']}<td>{clip['words']}<td>{file}<td>{escape(clip['location'])}")
    table = "<div><table><tr><th>WER<th>errors<th>words<th>file<th>row{}</table></div>"
    body = table.format("".join(rows[:_LEADING_CLIPS]))
    if rest := rows[_LEADING_CLIPS:]:
        body += f"<details><summary>The other {len(rest)}</summary>{table.format(''.join(rest))}</details>"
    return f"<details{' open' * (run == 0)}><summary>{escape(name)}</summary>{body}</details>"


def _listing(title: str, articles: Sequence[str], total: int, opened: bool = False) -> str:
    count = str(total) if total == len(articles) else f"the worst {len(articles)} of {total}"
    return f"<details{' open' * opened}><summary>{escape(title)} ({count})</summary>{''.join(articles)}</details>"


def _clip(clip: Json, anchor: str) -> str:
    notes = [f"WER: {_wer(clip)}, errors: {clip['errors']}, words: {clip['words']}"]
    notes += [f"loops on “{clip['repetition_loop']}”"] if clip["repetition_loop"] else []
    lines = [_heading(clip, notes), f'<p class="error">{escape(clip["error"])}' if clip["error"] else ""]
    lines.append(f'<p dir="auto">{_differences(clip)}')
    if "translation" in clip:
        lines += [_paragraph(clip["pred_translation"], "translated"), _paragraph(clip["translation"], "reference")]
    return f'<article id="{anchor}">{"".join(lines)}</article>'


def _changed(before: Json, after: Json) -> str:
    heading = _heading(after, [f"errors went from {before['errors']} to {after['errors']}", f"WER: {_wer(after)}"])
    lines = f"<p><small>before</small> {_differences(before)}<p><small>now</small> {_differences(after)}"
    return f"<article>{heading}{lines}</article>"


def _heading(clip: Json, notes: Sequence[str]) -> str:
    return f"<small>{escape(' · '.join([clip['audio_filepath'], clip['location'], *notes]))}</small>"


def _differences(clip: Json) -> str:
    return " ".join(
        escape(text) if len(stretch) == 1 else f"<{tag}>{escape(text)}</{tag}>"
        for stretch in clip["alignment"]
        for tag, text in zip(("del", "ins"), stretch, strict=False)
        if text
    )


def _paragraph(text: str, label: str = "") -> str:
    return f"<p><small>{label}</small> {escape(text)}"
