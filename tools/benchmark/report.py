"""The table in ``docs/performance.md``. ``figures.json`` keeps its figures between runs."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .figures import Figure

#: The figures that a user chooses by: for each row, their places in it.
SHOWN = {
    "send": [0, 1],
    "postgresql": [0],
    "celery": [0],
    "get": [0],
    "stream": [0],
    "delay": [0],
    "steps": [0, 2],
    "children": [0],
    "agent-loop": [0, 1],
    "distant-postgres": [1, 2, 3, 4],
    "resuming": [0],
    "subscriptions": [0],
    "async": [1],
    "parked": [2],
}
HEADINGS = ["Work", "a2a_flask", "Beside", "Ratio", "Bar", "Result"]
_START, _END = "<!-- figures: start -->", "<!-- figures: end -->"
_SAVED = Path(__file__).with_name("figures.json")


@dataclass
class Result:
    """What one row of the benchmark gave."""

    machine: str
    fsync_milliseconds: float
    figures: list[Figure] = field(default_factory=list)
    failed: bool = False


def table_line(cells):
    return f"| {' | '.join(cells)} |"


def write(page, name, result):
    """Replace one row's figures, if the page shows any, and keep those of the others."""
    saved = json.loads(_SAVED.read_text("utf-8"))
    if not result.failed:
        saved[name] = asdict(result)
    saved = {row: saved[row] for row in SHOWN if row in saved}
    _SAVED.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n", "utf-8")

    lines = [["Row", *HEADINGS[:4]], ["---"] * 5]
    for row, found in saved.items():
        figures = (Figure(**found["figures"][place]) for place in SHOWN[row])
        for figure in figures:
            # With no second measurement, what it stands beside is only its bar.
            cells = figure.cells[:4] if figure.reference else [*figure.cells[:2], "", ""]
            lines.append([f"`{row}`", *cells])
    machines = " and on ".join(sorted({each["machine"] for each in saved.values()}))
    syncs = [each["fsync_milliseconds"] for each in saved.values()]
    footing = f"Measured on {machines}. An fsync took {min(syncs):.2f} to {max(syncs):.2f} ms."
    before, rest = page.read_text("utf-8").split(_START)
    content = "\n".join([_START, *map(table_line, lines), "", footing, _END])
    page.write_text(before + content + rest.split(_END)[1], "utf-8")
