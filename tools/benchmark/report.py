"""The tables in ``performance.md`` and its chart. ``performance.json`` keeps them between runs."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field

from .figures import Figure, rounded

#: The ten figures that a user chooses by, each as its row and its place there.
LEADING = [
    *[("send", 0), ("send", 1), ("paced", 0), ("crowd", 0), ("async", 0)],
    *[("get-streamed", 1), ("get-random", 0), ("delay", 0), ("steps", 0), ("parked", 2)],
]
HEADINGS = ["Work", "a2a_flask", "Beside", "Ratio", "Bar", "Result"]
COLOURS = {True: "#2b7a4b", False: "#c0392b", None: "#8a94a0"}


@dataclass
class Result:
    """What one row of the benchmark gave."""

    machine: str
    fsync_milliseconds: float
    figures: list[Figure] = field(default_factory=list)
    failed: bool = False


def table_line(cells):
    return f"| {' | '.join(cells)} |"


def write(folder, order, name, result):
    """Replace one row's figures, and keep those of the others."""
    store, page = folder / "performance.json", folder / "performance.md"
    saved = json.loads(store.read_text("utf-8")) if store.exists() else {}
    saved[name] = asdict(result)
    saved = {row: saved[row] for row in order if row in saved}
    results = {
        row: Result(**{**fields, "figures": [Figure(**each) for each in fields["figures"]]})
        for row, fields in saved.items()
    }
    leading = [
        figure
        for row, place in LEADING
        if row in results
        for figure in results[row].figures[place : place + 1]
    ]
    text = _filled(page.read_text("utf-8"), "leading", _table(HEADINGS, [f.cells for f in leading]))
    page.write_text(_filled(text, "all", _markdown(results)), "utf-8")
    store.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n", "utf-8")
    _draw(leading, folder / "performance.svg")


def _filled(page, name, content):
    start, end = f"<!-- {name}: start -->", f"<!-- {name}: end -->"
    before, rest = page.split(start)
    return f"{before}{start}\n{content}\n{end}{rest.split(end)[1]}"


def _table(headings, rows):
    return "\n".join(map(table_line, [headings, ["---"] * len(headings), *rows]))


def _markdown(results):
    rows, machines = [], defaultdict(dict)
    for name, result in results.items():
        machines[result.machine][name] = result.fsync_milliseconds
        others = (f for place, f in enumerate(result.figures) if (name, place) not in LEADING)
        rows += [[f"`{name}`", *figure.cells] for figure in others]
        rows += [[f"`{name}`", "The run failed", "", "", "", "", "**failed**"]] * result.failed
    lines = [_table(["Row", *HEADINGS], rows)]
    for machine, syncs in machines.items():
        which = f" ({', '.join(syncs)})" if len(machines) > 1 else ""
        low, high = min(syncs.values()), max(syncs.values())
        lines += ["", f"Measured on {machine}{which}. An fsync took {low:.2f} to {high:.2f} ms."]
    return "\n".join(lines)


def _draw(figures, path):
    import matplotlib
    from matplotlib.figure import Figure as Chart

    chart = Chart(figsize=(10, 1.3 + 0.25 * len(figures)), layout="constrained")
    axes = chart.subplots()
    for place, figure in enumerate(figures):
        axes.barh(place, figure.ratio - 1, 0.65, left=1, color=COLOURS[figure.met])
        label = rounded(figure.ratio)
        if figure.bar:
            sign, limit = figure.bar
            axes.plot(limit, place, ">" if sign == "≥" else "<", color="black", markersize=5)
            label += f"  ({sign} {limit:g})"
        axes.text(1.01, place, label, va="center", size=8, transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(figures)), [f"{f.work} ÷ {f.beside}" for f in figures], size=8)
    axes.set(xscale="log", ylim=(len(figures) - 0.3, -0.7))
    axes.use_sticky_edges = False
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.axvline(1, color="black", linewidth=0.6)
    chart.suptitle(
        "Green meets its bar, red misses it, grey has none. "
        "A triangle marks the bar and points to the better side.",
        size=9,
    )
    # Equal figures give an equal file.
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        chart.savefig(path, metadata={"Date": None, "Creator": None})
