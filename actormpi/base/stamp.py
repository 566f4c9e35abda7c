"""Keep a compiled module from hiding an edit to its source.

A module is compiled when a `.pxd` file stands beside it. The build records a digest of
each one's sources, and importing the package compares. `setup.py` runs this file by
path, so it imports nothing of the package.
"""

import json
import zlib
from pathlib import Path

STAMP = "_built.json"


def digests(package: Path) -> dict[str, int]:
    """Return, for each compiled module, a digest of its source and of all declarations."""
    declarations = sorted(package.rglob("*.pxd"))
    shared = zlib.crc32(b"".join(path.read_bytes() for path in declarations))
    sources = filter(Path.exists, (path.with_suffix(".py") for path in declarations))
    return {
        str(path.relative_to(package)): zlib.crc32(path.read_bytes(), shared) for path in sources
    }


def stale(package: Path, current: dict[str, int]) -> list[str]:
    """Return the modules whose sources differ from what was last built."""
    stamp = package / STAMP
    built = json.loads(stamp.read_text()) if stamp.exists() else {}
    return [name for name, digest in current.items() if built.get(name) != digest]


def refuse_stale_build(package: Path) -> None:
    """Raise `ImportError` unless every compiled module was built from today's source."""
    if names := stale(package, digests(package)):
        raise ImportError(
            f"actormpi's compiled modules in {package} are missing or older than their sources "
            f"({', '.join(names)}). Rebuild them with `make build` or `pip install -e .`."
        )
