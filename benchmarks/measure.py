"""Measure a row: calibrate each side by time, then let the sides take turns, round by round."""

import itertools
import mmap
import os
import re
import signal
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from statistics import median

from benchmarks.jobs import (
    ADAPT,
    COLL_SM,
    COMPAT,
    CORES,
    MPICH,
    NO_THREAD,
    OPEN_MPI,
    OURS,
    Job,
    JobError,
    Workers,
    command,
)
from benchmarks.rows import KIB, MIB, Layout, Row
from benchmarks.source import OPERATIONS, can_block, forms, source

WAIT = "wait"
VARIANTS = (WAIT, NO_THREAD, COMPAT)  # Other ways to run on actormpi. They are nobody's rivals.
# The calls that Open MPI's coll/sm implements.
_COLL_SM_CALL = re.compile(r"\b(Barrier|Bcast|Reduce|Allreduce|bcast)\(")


@dataclass
class Result:
    """Medians over the rounds. `ratio` is None when there is nothing to compare."""

    figures: dict[str, float] = field(default_factory=dict)
    rival: str = ""
    ratio: float | None = None
    floor: float | None = None  # The ratio that the fastest floor has in our place.
    # The ratio that each of the `VARIANTS` has in our place.
    variants: dict[str, float] = field(default_factory=dict)
    line_ns: float = 0
    errors: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Side:
    """One form of an operation on one library."""

    label: str
    library: str
    form: str
    row: Row


def sides(row: Row, variants: Collection[str] = ()) -> list[Side]:
    """Return our side, then the rivals, the floors and those of the `variants` that apply."""
    found = [Side(OURS, OURS, "ours", row)]
    if row.smaller:
        return [*found, Side("smaller", OURS, "ours", replace(row, amount=row.smaller))]
    if row.limit:
        return found
    libraries = [OPEN_MPI]
    libraries += [ADAPT] * ("bcast" in row.operation or "ireduce" in row.operation)
    # When oversubscribed, these two spin without yielding, and take whole time slices for a call.
    if row.layout.transport == "shm" and row.layout.ranks <= CORES:
        step = OPERATIONS[row.operation].get("step", {}).get("mpi4py", "")
        libraries += [MPICH] + [COLL_SM] * bool(_COLL_SM_CALL.search(step))
    for form in forms(row.operation):
        family, _, variant = form.partition("_")
        if form.startswith(row.against) and family == "mpi4py":
            found += [Side(f"{name} {variant}".strip(), name, form, row) for name in libraries]
        elif form.startswith(row.against):
            found.append(Side(form.removeprefix("ours_"), OURS, form, row))
    return found + _floors(row) + [side for side in _variants(row, found) if side.label in variants]


def usual_variants(row: Row) -> list[str]:
    """Return the variants of a full run. All of them on every row would double its time."""
    if row.layout == Layout() and row.measure == "time":
        return list(VARIANTS) if row.goal else [COMPAT]
    return []


def _variants(row: Row, found: list[Side]) -> list[Side]:
    variants = [Side(NO_THREAD, NO_THREAD, "ours", row)]
    # An actor that blocks would keep its siblings in the process from running.
    if row.layout.per_process == 1:
        variants += [Side(WAIT, OURS, WAIT, row)] * can_block(row.operation)
        programs = [side.form for side in found if side.library == OPEN_MPI]
        variants += [Side(COMPAT, COMPAT, form, row) for form in programs[:1]]
    return variants


def _floors(row: Row) -> list[Side]:
    """Return the ways to move a row's data with no library, for a pair of ranks with a goal."""
    operation = OPERATIONS[row.operation].get("floor")
    if not (operation and row.goal and row.layout == Layout()):
        return []
    if row.amount >= MIB:  # Below that, the interpreter's share of these loops is too large.
        ways = ["mapped"] if row.kind == "alloc" else ["ring", "cma"]
    else:
        ways = ["msgpack" if row.kind == "dict" else "signal"] * (row.amount <= KIB)
    wanted = [f"floor_{way}" for way in ways]
    bare = replace(row, operation=operation)
    return [Side(form, OURS, form, bare) for form in wanted if form in forms(operation)]


class Bench:
    """Keeps the jobs of one layout alive from row to row."""

    def __init__(self, rounds: int, turn: float, timeout: float) -> None:
        self.rounds, self.turn, self.timeout = rounds, turn, timeout
        self.layout = Layout()
        self.jobs: dict[tuple[str, int], Workers] = {}

    def measure(self, row: Row, entrants: list[Side]) -> Result:
        if row.layout != self.layout or row.measure == "memory":
            self.close()  # Memory that an earlier row freed would hide this row's need.
        self.layout = row.layout
        result = Result()
        samples: dict[str, list[float]] = {side.label: [] for side in entrants}
        turns = {side: self._turns(side, entrants) for side in entrants}
        lines = []
        for _ in range(self.rounds + 1):
            lines.append(cache_line_ns() if CORES > 1 else 0)
            for side in list(turns):
                try:
                    samples[side.label].append(next(turns[side]))
                except JobError as error:
                    result.errors[side.label] = str(error)
                    del turns[side], samples[side.label]
        samples = {label: figures[1:] for label, figures in samples.items()}
        result.line_ns = median(lines)
        result.figures = {label: median(figures) for label, figures in samples.items()}
        ours = samples.pop(OURS, None)
        floors = [samples.pop(label) for label in list(samples) if label.startswith("floor")]
        variants = {label: samples.pop(label) for label in VARIANTS if label in samples}
        if row.limit:
            samples["limit"] = [row.limit] * self.rounds
            result.figures["limit"] = row.limit
        if samples:
            result.rival = min(samples, key=result.figures.__getitem__)
        if samples and ours and row.measure != "share":
            result.ratio = _ratio(samples[result.rival], ours)
            result.floor = max((_ratio(samples[result.rival], f) for f in floors), default=None)
            result.variants = {
                label: _ratio(samples[_rival_of(label, entrants, result)], figures)
                for label, figures in variants.items()
            }
        return result

    def _turns(self, side: Side, entrants: list[Side]) -> Iterator[float]:
        """Yield the side's figure for a warm-up round, then for each round that counts."""
        if module := OPERATIONS[side.row.operation].get("module"):
            while True:
                start = time.perf_counter()
                words = [*command(side.library, side.row.layout), "-m", module, side.library]
                Job(words, self.timeout).finish()
                yield time.perf_counter() - start
        # A job holds one case at a time, so each form on a library has a job of its own.
        key = side.library, [s for s in entrants if s.library == side.library].index(side)
        if key not in self.jobs or self.jobs[key].process.poll() is not None:
            self.jobs[key] = Workers(side.library, self.layout, self.timeout)
        job = self.jobs[key]
        job.ask(source(side.row, side.form))

        def run(steps: int, last: bool = False) -> dict[str, float]:
            answers = job.ask([steps, last])
            return {name: max(a[name] for a in answers) for name in ("seconds", side.row.measure)}

        rooted = "root" in OPERATIONS[side.row.operation].get("step", {}).get(side.form, "")
        steps = cycle = self.layout.ranks if rooted else 1  # Each rank is root equally often.
        seconds = run(steps)["seconds"]
        if seconds < 10 * self.turn:  # The first steps also pay for connections and page faults.
            while (seconds := run(steps)["seconds"]) < self.turn / 4:
                steps *= round(min(30, self.turn / 2 / seconds))
        steps = cycle * max(1, round(steps * self.turn / seconds / cycle))
        yield 0
        for _ in range(self.rounds - 1):
            yield run(steps)[side.row.measure]
        figure = run(steps, last=True)[side.row.measure]
        job.ask(None)
        yield figure

    def close(self) -> None:
        while self.jobs:
            self.jobs.popitem()[1].close()


def _rival_of(label: str, entrants: list[Side], result: Result) -> str:
    """An mpi4py program on actormpi meets the same program on the fastest MPI."""
    form = next(side.form for side in entrants if side.label == label)
    same = [s.label for s in entrants if s.form == form and s.label in result.figures]
    peers = [other for other in same if other not in (OURS, *VARIANTS)]
    return min(peers, key=result.figures.__getitem__, default=result.rival)


def _ratio(theirs: list[float], ours: list[float]) -> float:
    return median(their / max(our, 1e-12) for their, our in zip(theirs, ours, strict=True))


def cache_line_ns(seconds: float = 0.002) -> float:
    """Return how long a byte written on one core takes to be seen on another, polling included."""
    cores, parent = os.sched_getaffinity(0), os.getpid()
    flag = memoryview(mmap.mmap(-1, 1))
    child = os.fork()
    os.sched_setaffinity(0, [max(cores) if child else min(cores)])
    if not child:
        try:
            while os.getppid() == parent:
                for _ in itertools.repeat(None, 100_000):
                    if flag[0]:
                        flag[0] = 0
        finally:
            os._exit(0)
    best, end = 1.0, 0.0
    try:
        while not end or time.perf_counter() < end:
            start = time.perf_counter()
            for _ in range(200):
                flag[0] = 1
                while flag[0]:
                    pass
            best = min(best, time.perf_counter() - start)
            end = end or time.perf_counter() + seconds
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.sched_setaffinity(0, cores)
    return best / 400 * 1e9
