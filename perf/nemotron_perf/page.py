"""The parts of a self-contained HTML report. Whatever they are given stays text."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from matplotlib.figure import Figure

from nemotron_client import Checkpoint

_STYLE = """
body{font:15px system-ui;max-width:70em;margin:2em auto;padding:0 1em}div{overflow-x:auto}img{max-width:100%}
table{border-collapse:collapse;margin:1em 0}td,th{padding:.2em .7em;border-bottom:1px solid #ddd;text-align:left}"""


def head(title: str, style: str = "") -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}{style}</style><h1>{escape(title)}</h1>"
    )


def table(lines: Sequence[Sequence[str]]) -> str:
    header = "".join(f"<th>{escape(cell)}" for cell in lines[0])
    body = "".join("<tr>" + "".join(f"<td>{escape(cell)}" for cell in line) for line in lines[1:])
    return f"<div><table><tr>{header}{body}</table></div>"


def image(figure: Figure, description: str) -> str:
    """Add a legend to the figure, and embed it."""
    for text in figure.legend(loc="outside right upper").get_texts():
        text.set_parse_math(False)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'


def checkpoint_of(result: Mapping[str, Any]) -> str | None:
    """A result that version 0.1.0 wrote or served names none."""
    return str(Checkpoint.from_wire(served)) if (served := result.get("checkpoint")) else None
