"""Keep a compiled module from hiding an edit to its source.

A module is compiled when a `.pxd` file stands beside it. A build in a checkout records a digest
of what each module was compiled from, and importing the package there compares. `setup.py` runs
this file by path, so it imports nothing of the package.
"""

import json
import re
import sys
import zlib
from pathlib import Path

RECORD = "_built.json"
_CIMPORT = re.compile(rb"\nfrom (?:cython\.cimports\.actormpi\.(\S+) |actormpi\.(\S+) cimport)")


def digests(package: Path) -> dict[str, int]:
    """Return, for each compiled module, a digest of its source and the declarations it sees."""
    declared = {
        str(path.relative_to(package).with_suffix("")): path.read_bytes()
        for path in package.rglob("*.pxd")
    }
    cimports = {name: _cimports(text) for name, text in declared.items()}
    checksums = {name: zlib.crc32(text) for name, text in declared.items()}
    found = {}
    for name in sorted(declared):
        if (path := package / f"{name}.py").exists():
            source = path.read_bytes()
            seen = {name, *_cimports(source)}
            while more := set().union(*(cimports.get(each, ()) for each in seen)) - seen:
                seen |= more
            inputs = sys.implementation.cache_tag, sys.abiflags, *map(checksums.get, sorted(seen))
            found[f"{name}.py"] = zlib.crc32(source + repr(inputs).encode())
    return found


def stale(package: Path, current: dict[str, int]) -> list[str]:
    """Return the modules that differ from what was last built, or are compiled no more."""
    record = package / RECORD
    built = json.loads(record.read_text()) if record.exists() else {}
    return [name for name in current | built if built.get(name) != current.get(name)]


def refuse_stale_build(package: Path) -> None:
    """In a checkout, raise `ImportError` unless each module was built from today's source."""
    if package.with_name("setup.py").exists() and (names := stale(package, digests(package))):
        some = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
        raise ImportError(
            f"actormpi's compiled modules in {package} are missing or older than their sources "
            f"({some}). Rebuild them with `make build` or `pip install -e .`."
        )


def _cimports(text: bytes) -> set[str]:
    return {b"".join(name).decode().replace(".", "/") for name in _CIMPORT.findall(b"\n" + text)}
