"""Put results into words."""

import math
import platform
import re
from pathlib import Path

from benchmarks.jobs import CORES, OURS
from benchmarks.measure import VARIANTS, Result
from benchmarks.rows import KIB, MIB, Row
from benchmarks.source import OPERATIONS

FAR_NS = 120  # Cores that share a cache pass a line in well under this; others in well over.


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{CORES} cores of {processor}, Python {platform.python_version()}"


def ranked(results: dict[Row, Result]) -> list[Row]:
    return sorted(
        results, key=lambda row: results[row].ratio or (0 if results[row].errors else math.inf)
    )


def figure(row: Row, value: float | None) -> str:
    if value is None:
        return "-"
    if row.measure == "memory":
        return f"{value / MIB:.1f} MiB" if value > MIB / 10 else f"{value / KIB:.2f} KiB"
    if row.measure == "share":
        return f"{max(value, 0):.0%}"
    if row.measure == "value":
        return f"{value:.2f} {OPERATIONS[row.operation]['unit']}"
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {unit}"


def outcome(row: Row, result: Result) -> str:
    if OURS in result.errors:
        return result.errors[OURS].partition("\n")[0].upper()
    if result.ratio is None:
        return ""
    if row.gate and result.ratio < row.gate:
        return "BELOW GATE"
    return "goal" if row.goal and result.ratio >= row.goal else "gate" * bool(row.gate)


def cells(row: Row, result: Result) -> list[str]:
    """Return the row's name, both figures, the rival, ratio, targets, floor and cores."""
    return [
        row.name,
        figure(row, result.figures.get(OURS)),
        figure(row, result.figures.get(result.rival)),
        result.rival + "".join(f" ({label} failed)" for label in result.errors if label != OURS),
        "-" if result.ratio is None else f"{min(result.ratio, 999):.2f}",
        " / ".join(f"{target:.3g}" if target else "-" for target in (row.gate, row.goal)),
        "-" if result.floor is None else f"{result.floor:.2f}",
        outcome(row, result),
        "far" if result.line_ns > FAR_NS else "near",
    ]


def line(row: Row, result: Result) -> str:
    layout = "{:<46} {:>9} vs {:>9} {:<15} {:>6}x  {:<10} {:<5} {:<10} {}"
    shown = {
        label: figure(row, result.figures[label]) for label in VARIANTS if label in result.figures
    }
    shown |= {label: f"{ratio:.2f}x" for label, ratio in result.variants.items()}
    variants = "".join(f"; {label} {text}" for label, text in shown.items())
    return f"{layout.format(*cells(row, result))} {result.line_ns:.0f} ns{variants}"
