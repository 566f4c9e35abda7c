import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "target", ["frames", "batches", "stream", "sealed_stream", "descriptors", "hostfiles"]
)
def test_mutated_input_is_taken_or_refused_cleanly(target):
    command = [sys.executable, Path(__file__).with_name("parsers.py"), target, "1000"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1000 inputs\n", "")
