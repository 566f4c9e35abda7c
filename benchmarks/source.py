"""Turn an operation's statements into a timed loop, as `timeit` does.

The statements stand inline in the loop, so neither side pays for a wrapper. An operation is
a table in `operations/*.toml`, with one *form* for each way to write it:

    step.FORM     the loop's body; `i` counts the steps and `root` rotates over the ranks
    loop.FORM     in place of `step`: the whole timed part, which must make `n` steps
    setup.FORM    run once before, after `setup.all`; `cleanup.FORM` is run once after
    alone.FORM    one rank's part of a step with nobody to talk to; the rest is communication
    check         an expression that must hold on every rank after the last round
    per           what one step's time is divided by (2 turns a round trip into one way)
    value         an expression to report in place of the time, in `unit`
    module        in place of all these: a program to time from its launch to its end
    floor         the operation in `floors.toml` that moves the same bytes with no library
    pickles       true to try the `mpi4py` form through `mpi4py.util.pkl5` as well
    rows          rows to add to those in `plan.py`: the fields of `Row`, with `layout` as a table

The forms are `ours`, `mpi4py`, and variants such as `mpi4py_packed`, which fall back on the
statements of the name before the underscore. All see `comm`, `rank`, `size`, `other` (the next
rank), `left` (the one before), the row's `amount`, the source `a`, a buffer `b` like it,
`value(r)` for rank r's source, and the names in `data.py`. The form `wait` is `ours` with
each `await` turned into `.wait()`.
"""

import ast
import re
import textwrap
import tomllib
from pathlib import Path
from typing import Any

from benchmarks.rows import Row

OPERATIONS: dict[str, dict[str, Any]] = {
    name: operation
    for path in sorted(Path(__file__).with_name("operations").glob("*.toml"))
    for name, operation in tomllib.loads(path.read_text()).items()
}

TEMPLATE = """
async def case(comm):
    rank, size, amount = comm.rank, comm.size, {amount}
    other, left = (rank + 1) % size, (rank - 1) % size
    value = lambda seed: make({kind!r}, amount, seed)
    a, b = value(rank), value(rank)
{setup}
    baseline, steps = peak_memory(reset=True), 0
    order = yield
    while order:
        n, last = order
        if last:
            wipe(b)
        {pause}
        {barrier}
        start = time.perf_counter()
{loop}
        seconds = time.perf_counter() - start
        gc.enable()
        {barrier}
        steps += n
        answer = dict(seconds=seconds, time=seconds / n / ({per}), value={value})
        answer["memory"] = (peak_memory() - baseline) / ({memory_per})
        start = time.perf_counter()
{alone}
        answer["share"] = 1 - (time.perf_counter() - start) / seconds
        assert not last or ({check}), "wrong data"
        order = yield answer
{cleanup}
"""
ALLOC = "a, b = mpi.alloc(a.shape, a.dtype), mpi.alloc(b.shape, b.dtype); a[:] = value(rank)"


def forms(operation: str) -> list[str]:
    table = OPERATIONS[operation]
    pickled = ["mpi4py_pkl5"] if table.get("pickles") else []
    named = [form for key in ("step", "loop", "setup") for form in table.get(key, ())]
    return [
        form for form in dict.fromkeys(named + pickled) if form not in ("all", "pyzmq", "floor")
    ]


def source(row: Row, form: str) -> str:
    """Return the text of an async generator that times `form` each time it is resumed."""
    table = OPERATIONS[row.operation]
    family = "ours" if form == "wait" else form.partition("_")[0]

    def part(key: str) -> str:
        choices: dict[str, str] = table.get(key, {})
        return choices.get(form, choices.get(family, ""))

    step = [
        "root = i % size" if re.search(r"\broot\b", part("step")) else "",
        "np.abs(a, out=a)" if row.rewritten else "",
        part("step"),
    ]
    setup = [
        ALLOC if row.kind == "alloc" and family == "ours" else "",
        "comm = pkl5.Intracomm(comm)" if form == "mpi4py_pkl5" else "",
        table.get("setup", {}).get("all", ""),
        part("setup"),
    ]
    loop = part("loop") or _repeat(step)
    return TEMPLATE.format(
        amount=row.amount,
        kind=row.kind,
        pause="" if row.collects else "gc.collect(); gc.disable()",
        setup=_indent(setup, 1),
        barrier="comm.Barrier()" if family == "mpi4py" else "await comm.barrier()",
        loop=_indent([_blocking(loop) if form == "wait" else loop], 2),
        alone=_indent([_repeat([part("alone")])] if row.measure == "share" else [], 2),
        per=table.get("per", 1),
        memory_per=table["per"] if row.smaller else 1,
        value=table.get("value", 0),
        check=form in ("floor_signal", "floor_msgpack") or table.get("check", True),
        cleanup=_indent([part("cleanup")], 1),
    )


def can_block(operation: str) -> bool:
    """Say whether the form `wait` exists: `ours` awaits, and only the library's own calls."""
    step = OPERATIONS[operation].get("step", {}).get("ours", "")
    awaited = re.findall(r"await \(*(\w+)(.)", step)
    return bool(awaited) and all(name != "asyncio" and after == "." for name, after in awaited)


class _Blocking(ast.NodeTransformer):
    def visit_Await(self, node: ast.Await) -> ast.AST:
        return ast.Call(ast.Attribute(self.visit(node.value), "wait"), [], [])

    def visit_AsyncWith(self, node: ast.AsyncWith) -> ast.AST:
        return ast.With(node.items, [self.visit(line) for line in node.body], lineno=0)


def _blocking(code: str) -> str:
    return ast.unparse(_Blocking().visit(ast.parse(code)))


def _repeat(step: list[str]) -> str:
    return "for i in range(n):\n" + _indent(step, 1)


def _indent(blocks: list[str], depth: int) -> str:
    return textwrap.indent("\n".join(filter(None, blocks)), "    " * depth)
