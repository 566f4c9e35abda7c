"""Keep a compiled module from hiding an edit to its source.

A module is compiled when a `.pxd` file stands beside it. The build records a digest of
each one's sources, and importing the package compares. `setup.py` runs this file by
path, so it imports nothing of the package.
"""

import json
import sys
import zlib
from pathlib import Path

STAMP = "_built.json"


def digests(package: Path) -> dict[str, int]:
    """Return, for each compiled module, a digest of its source, all declarations and Python."""
    declarations = sorted(package.rglob("*.pxd"))
    python = f"{sys.implementation.cache_tag}{sys.abiflags}".encode()
    shared = zlib.crc32(python + b"".join(path.read_bytes() for path in declarations))
    sources = filter(Path.exists, (path.with_suffix(".py") for path in declarations))
    return {
        str(path.relative_to(package)): zlib.crc32(path.read_bytes(), shared) for path in sources
    }


def stale(package: Path, current: dict[str, int]) -> list[str]:
    """Return the modules that differ from what was last built, or are compiled no more."""
    stamp = package / STAMP
    built = json.loads(stamp.read_text()) if stamp.exists() else {}
    return [name for name in current | built if built.get(name) != current.get(name)]


def refuse_stale_build(package: Path) -> None:
    """Raise `ImportError` unless every compiled module was built from today's source."""
    if names := stale(package, digests(package)):
        some = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
        raise ImportError(
            f"actormpi's compiled modules in {package} are missing or older than their sources "
            f"({some}). Rebuild them with `make build` or `pip install -e .`."
        )
