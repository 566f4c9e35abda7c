"""Rules about the source tree itself."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import actormpi
from actormpi.base.build_check import digests

ROOT = Path(__file__).parent.parent
LAYERS = ["base", "transport", "actor", "services", "runtime", "api", "compat", "launcher"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    folder = ROOT / layer if layer == "launcher" else ROOT / "actormpi" / layer
    imports = {
        (path.name, name)
        for path in [*folder.rglob("*.py"), *folder.rglob("*.pxd")]
        for name in re.findall(r"^\s*(?:from|import) [\w.]*actormpi\.(\w+)", path.read_text(), re.M)
    }
    imports -= {
        entry for entry in imports if layer == "compat" and entry[1] == "MPI"
    }  # Its own name.
    assert imports
    assert [entry for entry in imports if entry[1] not in LAYERS[: LAYERS.index(layer) + 1]] == []


@pytest.mark.parametrize("edited", ["transport/ring.py", "base/frame.pxd"])
def test_a_stale_build_refuses_to_import(tmp_path, edited):
    shutil.copytree(Path(actormpi.__file__).parent, tmp_path / "actormpi")
    shutil.copy(ROOT / "setup.py", tmp_path)
    command = [sys.executable, "-c", "import actormpi"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with (tmp_path / "actormpi" / edited).open("a") as source:
        source.write("# An edit.\n")
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode and "older than their sources" in result.stderr
    assert "make build" in result.stderr


def test_an_edited_declaration_rebuilds_only_its_dependents(tmp_path):
    package = shutil.copytree(Path(actormpi.__file__).parent, tmp_path / "actormpi")
    before = digests(package)
    with (package / "transport/ring.pxd").open("a") as source:
        source.write("# An edit.\n")
    changed = {name for name, digest in digests(package).items() if digest != before[name]}
    assert {"transport/ring.py", "transport/shm.py", "transport/direct.py"} <= changed
    assert not changed & {"transport/link.py", "base/frame.py", "actor/inbox.py"}
