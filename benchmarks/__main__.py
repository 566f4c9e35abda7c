"""Time actormpi beside mpi4py on Open MPI and MPICH. A ratio above 1 means that we are faster."""

import argparse
import compileall
import re
import signal
import sys
import time

from benchmarks import report
from benchmarks.jobs import CORES, OURS, ROOT, install_peers
from benchmarks.measure import VARIANTS, Bench, Side, sides, usual_variants
from benchmarks.plan import ROWS
from benchmarks.rows import Row
from benchmarks.source import source


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", type=pattern, help="run the rows whose name one of these finds")
    add("--targets", action="store_true", help="run only the rows that have a goal")
    add("--rounds", type=int, default=5, help="interleaved rounds (default: 5)")
    add("--turn", type=float, default=0.02, help="seconds for one side's turn (default: 0.02)")
    add("--timeout", type=float, default=20, help="seconds until a turn counts as hung")
    add("--only", choices=["ours", "rivals"], help="leave the other side out")
    add(
        "--variants",
        nargs="*",
        choices=VARIANTS,
        help="time these other ways to run on actormpi on every row, in place of the usual few",
    )
    add("--list", action="store_true", help="name the rows and stop")
    add("--show", action="store_true", help="print the rows' timed code and stop")
    add("--write", action="store_true", help="record these rows, and update docs/performance.md")
    options = parser.parse_args()
    options.rows = [
        row
        for row in ROWS
        if not options.patterns or any(each.search(row.name) for each in options.patterns)
        if row.goal or not options.targets
    ]
    if not options.rows:
        parser.error("no row has such a name; --list shows them all")
    if options.rounds < 1 or options.turn <= 0:
        parser.error("--rounds and --turn must be positive")
    if options.write and options.only:
        parser.error("--write needs both sides; drop --only")
    return options


def _sides(row: Row, options: argparse.Namespace) -> list[Side]:
    found = sides(row, usual_variants(row) if options.variants is None else options.variants)
    return [
        side
        for side in found
        if options.only != ("rivals" if side.library in (OURS, *VARIANTS) else "ours")
        if not (options.only and side.form.startswith("floor"))
    ]


def main() -> int:
    options = parse()
    if options.list or options.show:
        for row in options.rows:
            print(row.name)
            for form in dict.fromkeys(side.form for side in _sides(row, options) if options.show):
                print(f"# {form}{source(row, form)}")
        return 0
    if options.only != "ours":
        if CORES < 2:
            sys.exit("A comparison needs two cores, and this process may use one.")
        install_peers()
    for package in ("actormpi", "launcher"):  # Start from bytecode, as installed packages do.
        compileall.compile_dir(ROOT / package, quiet=1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    bench = Bench(options.rounds, options.turn, options.timeout)
    results, start = {}, time.monotonic()
    try:
        # Small before large: a large array can leave huge pages in the heap, for later rows.
        for row in sorted(options.rows, key=lambda row: (row.layout.words(), row.amount, row.kind)):
            results[row] = result = bench.measure(row, _sides(row, options))
            print(report.line(row, result), file=sys.stderr)
            for label, error in result.errors.items():
                print(f"{label}: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print(f"Stopped after {len(results)} of {len(options.rows)} rows.", file=sys.stderr)
    finally:
        bench.close()
    if len(results) > 1:
        print(f"\n{report.hardware()}; {time.monotonic() - start:.0f} s. Worst first:")
        print(*(report.line(row, results[row]) for row in report.ranked(results)), sep="\n")
    if options.write:
        from benchmarks import page

        page.update(results)
    failed = any(result.errors.keys() & {OURS, *VARIANTS} for result in results.values())
    return failed or len(results) < len(options.rows)


if __name__ == "__main__":
    sys.exit(main())
