"""Write the figures in docs/performance.md, and draw its plots.

All results are kept beside it in performance.json, so that a short run replaces only its rows.
"""

import json
import re
import sys
import tomllib
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks import report
from benchmarks.jobs import ADAPT, COMPAT, MPICH, NO_THREAD, OPEN_MPI, OURS, ROOT, peer_versions
from benchmarks.measure import WAIT, Result
from benchmarks.plan import CURVE_SIZES, EIGHT, NOISY_SIZE, ROWS
from benchmarks.rows import Row

DOCS = ROOT / "docs"
COLOURS = {OURS: "#0072b2", OPEN_MPI: "#d55e00", MPICH: "#009e73"}
TIE = 0.95  # A ratio below this is a loss.
# The rows that the page shows, and what it calls them.
HEADLINES = {
    "send 8B": "`send`, 8 B, one way",
    "send 64KiB": "`send`, 64 KiB",
    "send 1MiB": "`send`, 1 MiB",
    "send 16MiB": "`send`, 16 MiB",
    "send 1MiB alloc": "`send`, 1 MiB from `mpi.alloc`",
    "send_value dict": "`send` of a small dict",
    "stream 8B": "A stream of 8 B messages, each",
    "barrier": "`barrier`",
    "allreduce 8B": "`allreduce`, 8 B",
    "allreduce 1MiB": "`allreduce`, 1 MiB",
    "allreduce 16MiB": "`allreduce`, 16 MiB",
    "ibcast 1MiB": "`ibcast`, 1 MiB",
    "ireduce 1MiB": "`ireduce`, 1 MiB",
    "alltoall 8B": "`alltoall`, 8 B",
    "accumulate 8B": "`accumulate`, 8 B",
    "bsend 64KiB": "`bsend`, 64 KiB",
    "allreduce 8B ranks=16": "`allreduce`, 8 B, 16 ranks",
    "allreduce 1MiB ranks=8": "`allreduce`, 1 MiB, 8 ranks",
    "start ranks=16": "Start and finish 16 ranks",
    "send 8B tcp": "`send`, 8 B, encrypted TCP",
    "send 1MiB tcp": "`send`, 1 MiB, encrypted TCP",
    "send 1MiB plaintext": "`send`, 1 MiB, plain TCP",
    "heat 128": "`examples/heat.py`, 100 steps",
}
OVERLAPS = {
    "overlap_irecv_numpy 8MiB": "Wait for a receiver that computes in numpy",
    "overlap_irecv_python 8MiB": "Wait for a receiver that computes in Python",
    "overlap_iallreduce_numpy 8MiB": "Wait for an `iallreduce`, beside numpy",
    "overlap_iallreduce_python 8MiB": "Wait for an `iallreduce`, beside Python",
    "uneven_stencil 256": "A step of the stencil",
    "uneven_sgd 1024": "A step of layered SGD",
}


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
    blocks = {
        "summary": summary(results),
        "headlines": table(results, HEADLINES),
        "overlap": overlap(results),
        "noise": noise(named),
        "variants": variants(results),
        "losses": losses(results),
    }
    for name, block in blocks.items():
        start, end = f"<!-- {name} -->", f"<!-- end {name} -->"
        text = re.sub(f"(?s){start}.*{end}", f"{start}\n{block}\n{end}", text)
    page.write_text(text)
    plot(named, "latency", "µs")
    plot(named, "bandwidth", "GB/s")


def _against_mpi4py(results: dict[Row, Result]) -> dict[Row, float]:
    return {
        row: result.ratio
        for row, result in results.items()
        if result.ratio and row.measure == "time" and row.against == "mpi4py"
        if not (row.limit or row.smaller)
    }


def summary(results: dict[Row, Result]) -> str:
    lines = [f"Measured on {report.hardware()}, beside {peer_versions()}.", ""]
    timed = _against_mpi4py(results)
    for place, on_one_host in (("on one host", True), ("over TCP", False)):
        ratios = [timed[row] for row in timed if (row.layout.transport == "shm") == on_one_host]
        if ratios:
            lines.append(
                f"- Of {len(ratios)} cases {place}, actormpi loses {sum(r < TIE for r in ratios)}. "
                f"The geometric mean of their ratios is {geometric_mean(ratios):.2f}."
            )
    failed = [f"`{row.name}`" for row, result in results.items() if OURS in result.errors]
    return "\n".join(lines + [f"- These failed: {', '.join(failed)}."] * bool(failed))


def table(results: dict[Row, Result], titles: dict[str, str]) -> str:
    cells = {row.name: report.cells(row, result) for row, result in results.items()}
    lines = ([title, *cells[name][1:5]] for name, title in titles.items() if name in cells)
    return _markdown(["Case", "actormpi", "Fastest peer", "Which", "Ratio"], lines)


def overlap(results: dict[Row, Result]) -> str:
    lines = [table(results, OVERLAPS)]
    for row, result in results.items():
        plain = {name: result.figures[name] for name in COLOURS if name in result.figures}
        if row.operation.startswith("uneven") and (ours := plain.pop(OURS, None)) and plain:
            name, time = min(plain.items(), key=lambda item: item[1])
            figures = " | ".join(report.figure(row, figure) for figure in (ours, time))
            title = f"{OVERLAPS[row.name]}, beside a twin that does not poll"
            lines.append(f"| {title} | {figures} | {name} | {time / ours:.2f} |")
    return "\n".join(lines)


def noise(named: dict[str, Result]) -> str:
    lines = []
    for operation in ("ibcast", "ireduce"):
        names = operation, f"noisy_{operation}", f"stalled_{operation}"
        rows = [Row(name, NOISY_SIZE, layout=EIGHT) for name in names]
        for label in (OURS, OPEN_MPI, ADAPT):
            times = [named.get(row.name, Result()).figures.get(label) for row in rows]
            lines.append([f"`{operation}`", label, *map(report.figure, rows, times)])
    head = ["Call", "Library", "Calm", "Stalls before the call", "Stalls after its start"]
    return _markdown(head, lines)


def variants(results: dict[Row, Result]) -> str:
    titles = {
        WAIT: "`.wait()`, beside `await`",
        NO_THREAD: "`ACTORMPI_PROGRESS_THREAD=0`, beside the default",
        COMPAT: "An unchanged mpi4py program, beside the same on the fastest MPI",
    }
    lines = []
    for label, title in titles.items():
        ratios = {
            row.name: results[row].variants[label] / (1 if label == COMPAT else ratio)
            for row, ratio in _against_mpi4py(results).items()
            if label in results[row].variants
        }
        if ratios:
            ends = (pick(ratios, key=ratios.__getitem__) for pick in (min, max))
            mean = f"{geometric_mean(ratios.values()):.2f}"
            lines.append(
                [title, str(len(ratios)), mean, *(f"{ratios[end]:.2f} (`{end}`)" for end in ends)]
            )
    return _markdown(["Speed of", "Cases", "Geometric mean", "Lowest", "Highest"], lines)


def losses(results: dict[Row, Result]) -> str:
    causes = tomllib.loads(Path(__file__).with_name("causes.toml").read_text())["cause"]
    timed = _against_mpi4py(results)
    groups: dict[str, list[Row]] = {}
    for row in sorted((row for row in timed if timed[row] < TIE), key=timed.__getitem__):
        why = next((c["why"] for c in causes if re.search(c["rows"], row.name)), None)
        if why is None:
            print(
                f"{row.name} loses, and benchmarks/causes.toml does not say why.", file=sys.stderr
            )
        groups.setdefault(why or "Not known.", []).append(row)
    lines = (
        [str(len(rows)), ", ".join(f"`{row.name}` {timed[row]:.2f}" for row in rows[:3]), why]
        for why, rows in groups.items()
    )
    return _markdown(["Cases", "The worst, and their ratios", "Cause"], lines)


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
