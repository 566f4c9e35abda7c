"""A user's type checker understands the installed package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import actormpi.launcher

PROGRAM = Path(__file__).with_name("typed_program.py")
# Only the build needs Cython, so a user's environment lacks it.
SETTINGS = """
[mypy]
strict = True
[mypy-cython.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def test_a_program_passes_strict_mypy_without_cython(tmp_path):
    site, home = tmp_path / "site", tmp_path / "home"
    binaries = shutil.ignore_patterns("*.so", "__pycache__")
    for package in (actormpi, actormpi.launcher):
        target = site.joinpath(*package.__name__.split("."))
        shutil.copytree(Path(package.__file__).parent, target, ignore=binaries, dirs_exist_ok=True)
    home.mkdir()
    (home / "mypy.ini").write_text(SETTINGS)
    result = subprocess.run(
        [sys.executable, "-m", "mypy", shutil.copy(PROGRAM, home)],
        cwd=home,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_that_program_runs():
    result = subprocess.run([sys.executable, PROGRAM], capture_output=True, text=True, timeout=90)
    assert (result.returncode, result.stderr) == (0, "")
