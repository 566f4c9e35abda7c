"""Keep the benchmarks runnable. No test here looks at a time, or needs the peers."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=110)


def test_every_small_case_runs_and_receives_the_right_data():
    small = r"^(?!idle|timer)\w+( 8B| dict| number)?$"
    done = benchmarks("--only", "ours", "--rounds", "1", "--turn", "0.0001", small)
    assert done.returncode == 0, done.stderr
    assert "allreduce 8B" in done.stdout


def test_a_pattern_that_finds_no_row_is_refused():
    done = benchmarks("teleport")
    assert done.returncode == 2
    assert "--list" in done.stderr
