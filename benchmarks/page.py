"""Write the figures in docs/performance.md, and draw its plots.

The results are kept beside the page, so that a run of a few rows replaces only those rows.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict

from matplotlib.figure import Figure

from benchmarks import report
from benchmarks.jobs import ADAPT, MPICH, OPEN_MPI, OURS, ROOT, peer_versions
from benchmarks.measure import Result
from benchmarks.plan import CURVE_SIZES, EIGHT, NOISY_SIZE, ROWS
from benchmarks.rows import Row

DOCS = ROOT / "docs"
COLOURS = {OURS: "#0072b2", OPEN_MPI: "#d55e00", MPICH: "#009e73"}


def update(fresh: dict[Row, Result]) -> None:
    store, page = DOCS / "performance.json", DOCS / "performance.md"
    kept = json.loads(store.read_text()) if store.exists() else {}
    for row, result in fresh.items():
        errors = {label: text.partition("\n")[0] for label, text in result.errors.items()}
        kept[row.name] = asdict(result) | {"errors": errors}
    results = {row: Result(**kept[row.name]) for row in ROWS if row.name in kept}
    lines = (f"{json.dumps(row.name)}: {json.dumps(kept[row.name])}" for row in results)
    store.write_text("{\n" + ",\n".join(lines) + "\n}\n")

    named = {row.name: result for row, result in results.items()}
    text = page.read_text()
    blocks = {"summary": summary(results), "noise": noise(named), "table": table(results)}
    for name, block in blocks.items():
        start, end = f"<!-- {name} -->", f"<!-- end {name} -->"
        text = re.sub(f"(?s){start}.*{end}", f"{start}\n{block}\n{end}", text)
    page.write_text(text)
    plot(named, "latency", "µs")
    plot(named, "bandwidth", "GB/s")


def summary(results: dict[Row, Result]) -> str:
    verdicts = [(row, report.verdict(row, result)) for row, result in results.items()]
    gated = [verdict in ("gate", "goal") for row, verdict in verdicts if row.gate]
    aimed = [verdict == "goal" for row, verdict in verdicts if row.goal]
    beyond = [
        row
        for row, result in results.items()
        if row.goal and result.floor and max(result.floor, result.ratio or 0) < row.goal
    ]
    return (
        f"Measured on {report.hardware()}, beside {peer_versions()}.\n"
        f"{sum(gated)} of {len(gated)} rows reach their gate, "
        f"and {sum(aimed)} of {len(aimed)} their goal.\n"
        f"Another {len(beyond)} goals lie beyond the floor of this machine."
    )


def table(results: dict[Row, Result]) -> str:
    head = [
        "Case",
        "actormpi",
        "Rival",
        "Which",
        "Ratio",
        "Gate / goal",
        "Floor",
        "Reached",
        "Cores",
    ]
    return _markdown(head, (report.cells(row, results[row]) for row in report.ranked(results)))


def noise(named: dict[str, Result]) -> str:
    lines = []
    for operation in ("ibcast", "ireduce"):
        rows = [Row(name, NOISY_SIZE, layout=EIGHT) for name in (operation, f"noisy_{operation}")]
        calm, noisy = (named.get(row.name, Result()).figures for row in rows)
        for label in (OURS, OPEN_MPI, ADAPT):
            if label in calm and label in noisy:
                times = [report.figure(rows[0], figures[label]) for figures in (calm, noisy)]
                lines.append([operation, label, *times, f"{noisy[label] / calm[label]:.2f}"])
    return _markdown(["Operation", "Library", "Calm", "With stalls", "Slowdown"], lines)


def plot(named: dict[str, Result], quantity: str, unit: str) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    titles = {"send": "send, one way", "allreduce": "allreduce"}
    latency = quantity == "latency"
    sizes = CURVE_SIZES[:5] if latency else CURVE_SIZES[3:]
    for index, (operation, title) in enumerate(titles.items(), 1):
        axes = figure.add_subplot(1, 2, index)
        figures = {n: named.get(Row(operation, n).name, Result()).figures for n in sizes}
        for label, colour in COLOURS.items():
            times = {n: found[label] for n, found in figures.items() if label in found}
            heights = [time * 1e6 if latency else n / time / 1e9 for n, time in times.items()]
            axes.plot(list(times), heights, "o-", color=colour, label=label, markersize=4)
        axes.set(title=f"{title}, two ranks", xlabel="bytes", xscale="log")
        axes.set_ylabel(f"{quantity} in {unit}")
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(DOCS / f"{quantity}.png", dpi=100)


def _markdown(head: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] * len(head), *lines])
