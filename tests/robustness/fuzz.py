"""Fuzz the parsers with atheris, under caps on time and memory.

`python tests/robustness/fuzz.py [SECONDS]` builds a copy of the package with AddressSanitizer and
coverage, and fuzzes each target of `parsers` for that long (60 by default). It needs clang and
`pip install atheris`. An input that fails is saved in the current directory.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[2]
TARGETS = ("frames", "batches", "stream", "sealed_stream", "descriptors", "hostfiles")
# Room for an announced message is reserved but not touched, so only resident memory is capped.
CAPS = ["-timeout=20", "-rss_limit_mb=2048", "-malloc_limit_mb=1000000000", "-max_len=8192"]
SANITIZER = "detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=64"


def build(folder):
    skipped = shutil.ignore_patterns("*.so", "_built.json", "__pycache__")
    shutil.copytree(ROOT / "actormpi", folder / "actormpi", ignore=skipped)
    shutil.copytree(ROOT / "launcher", folder / "launcher", ignore=skipped)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    flags = {"CC": "clang", "LDSHARED": "clang -shared"}
    flags["CFLAGS"] = "-w -fsanitize=address,fuzzer-no-link"
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, env=os.environ | flags, check=True)
    (folder / "launcher").rename(folder / "actormpi/launcher")


def fuzz_all(folder, seconds):
    environment = os.environ | {
        "PYTHONPATH": str(folder),
        "PYTHONMALLOC": "malloc",
        "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so",
        "ASAN_OPTIONS": SANITIZER,
    }
    commands = ([sys.executable, __file__, name, f"-max_total_time={seconds}"] for name in TARGETS)
    return max(abs(subprocess.run(command, env=environment).returncode) for command in commands)


def fuzz(name, options):
    with atheris.instrument_imports(include=["actormpi"]):
        import parsers
    target, make_seeds = parsers.TARGETS[name]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(make_seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([name, *CAPS, *options, corpus], atheris.instrument_func(target))
        atheris.Fuzz()


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1] in TARGETS:
        fuzz(sys.argv[1], sys.argv[2:])
    with tempfile.TemporaryDirectory() as scratch:
        build(Path(scratch))
        sys.exit(fuzz_all(scratch, int(sys.argv[1]) if sys.argv[1:] else 60))
