"""Run mpi4py's own tests on actormpi: `make conformance`.

They are fetched with mpi4py's source distribution. A test passes if it does on every rank. One
that ends in `NotImplementedError` counts as refused, and like a skipped one is no pass.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tarfile
import tempfile
import unittest
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

RELEASE = "mpi4py-4.1.2"
CACHE = Path(__file__).resolve().parents[2] / ".conformance"
TESTS = CACHE / RELEASE / "test"
PASSES_MIN = 1400
# The files on the C interface, spawning, pools, packaging and docstrings.
LEFT_OUT = {"cffi", "ctypes", "doc", "dynproc", "mpiabi", "mpiapi", "package", "spawn", "util_pool"}
# These take a few seconds, and none of their tests may fail.
QUICK = "attributes cco_obj comm exceptions file group msgzero p2p_buf_matched request subclass"
OUTCOMES = ("passed", "skipped", "refused", "failed")  # From best to worst.


def fetch():
    if not TESTS.exists():
        download = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--quiet",
            "--no-deps",
            "--dest",
            CACHE,
        ]
        pinned = RELEASE.replace("-", "==")
        subprocess.run(
            [*download, "--no-binary=mpi4py", "--no-build-isolation", pinned], check=True
        )
        with tarfile.open(CACHE / f"{RELEASE}.tar.gz") as archive:
            tests = [member for member in archive if member.name.startswith(f"{RELEASE}/test/")]
            archive.extractall(CACHE, tests, filter="data")


def run_file(name, ranks, timeout):
    """Return each test's outcome and its reason. One that never ended has failed."""
    with tempfile.TemporaryDirectory() as folder:
        launcher = [sys.executable, "-m", "actormpi", "run", "--mpi4py", "-n", str(ranks)]
        command = [*launcher, "--timeout", str(timeout), __file__, "--as-rank", folder, name]
        job = subprocess.run(command, capture_output=True, text=True)
        logs = [
            dict(map(json.loads, log.read_text().splitlines())) for log in Path(folder).iterdir()
        ]
    if len(logs) < ranks:
        return {f"test_{name}": ["failed", job.stderr]}
    worst = {
        test: max((log[test] for log in logs), key=lambda result: OUTCOMES.index(result[0]))
        for test in logs[0]
    }
    return worst | ({f"test_{name}: exit": ["failed", job.stderr]} if job.returncode else {})


def as_rank(folder, name):
    sys.path.insert(0, str(TESTS))
    sys.modules.update(cupy=None, numba=None)
    rank = importlib.import_module("mpi4py.MPI").COMM_WORLD.rank
    # Two backends fake a CUDA interface over host memory, and a device pointer must be refused.
    backends = importlib.import_module("arrayimpl").ArrayBackends
    backends[:] = [backend for backend in backends if "FakeGPU" not in backend.__name__]
    # A fixture sets the size of the pieces in which mpi4py sends over 2 GiB. We send it whole.
    vars(importlib.import_module("mpi4py.util.pkl5")).update(_bigmpi=None, _BigMPI=SimpleNamespace)
    suite = unittest.defaultTestLoader.loadTestsFromName(f"test_{name}")
    tests = [test for group in suite for test in group]
    with (Path(folder) / str(rank)).open("w", buffering=1) as log:
        for test in tests:
            print(json.dumps([test.id(), ["failed", "It never ended."]]), file=log)
        for test in tests:
            result = unittest.TestResult()
            unittest.TestSuite([test]).run(result)
            print(json.dumps([test.id(), judge(result)]), file=log)


def judge(result):
    problems = [text for _, text in result.failures + result.errors]
    for text in problems:
        if not text.strip().splitlines()[-1].startswith("NotImplementedError"):
            return "failed", text
    if problems:
        return "refused", problems[0]
    return ("skipped", result.skipped[0][1]) if result.skipped else ("passed", "")


def summary(counts):
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="such as p2p_buf (default: all that apply)")
    parser.add_argument("-n", type=int, action="append", help="ranks (default: 2 and 3)")
    parser.add_argument("--quick", action="store_true", help="a short part, on 2 ranks")
    parser.add_argument("--timeout", type=int, default=600, help="seconds for each file")
    parser.add_argument("--verbose", action="store_true", help="show why tests failed")
    parser.add_argument("--as-rank", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        return as_rank(options.as_rank, *options.files)
    fetch()
    everything = sorted({path.stem[5:] for path in TESTS.glob("test_*.py")} - LEFT_OUT)
    chosen = options.files or (QUICK.split() if options.quick else None)
    good = True
    for ranks in options.n or ([2] if options.quick else [2, 3]):
        total = Counter()
        for name in chosen or everything:
            results = run_file(name, ranks, options.timeout)
            counts = Counter(outcome for outcome, _ in results.values())
            print(f"{name:18} {summary(counts)}", flush=True)
            total += counts
            for test, (outcome, reason) in results.items():
                if outcome == "failed" and (options.verbose or options.quick):
                    print(f"--- {test}\n{reason}", flush=True)
        print(f"On {ranks} ranks: {summary(total)}.", flush=True)
        good &= not total["failed"] if chosen else total["passed"] >= PASSES_MIN
    return None if good else sys.exit(1)


if __name__ == "__main__":
    main()
