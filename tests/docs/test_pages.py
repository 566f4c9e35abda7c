"""The manual is true: its programs run, its links lead somewhere and its names exist."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import actormpi as mpi

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
PROGRAMS = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(FENCED.findall(page.read_text("utf-8")), 1)
    if language == "python"
]
# What the pages call the instances of each class.
OWNERS = {
    "mpi": mpi,
    "comm": mpi.Comm,
    "grid": mpi.CartComm,
    "group": mpi.Group,
    "message": mpi.Message,
    "persistent": mpi.Persistent,
    "request": mpi.Request,
    "status": mpi.Status,
    "win": mpi.Window,
}


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_runs_on_four_ranks_without_a_warning(program, tmp_path):
    (tmp_path / "app.py").write_text(program, "utf-8")
    command = [sys.executable, "-m", "actormpi", "run", "-n", "4", "--timeout", "90", "app.py"]
    result = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`]*`", "code", prose(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    files = re.findall(r"`((?:docs|examples|tests)/[\w./]+)`", prose(page))
    assert [file for file in files if not (ROOT / file).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_calls_that_a_page_mentions_exist(page):
    text = prose(page)
    if page.stem == "mpi4py":  # Its tables begin with the other library's calls.
        text = re.sub(r"^\|[^|]*", "", text, flags=re.M)
    code = " ".join(re.findall(r"`([^`]*)`", text))
    mentioned = re.findall(rf"(?<![\w./])({'|'.join(OWNERS)})\.(?!py\b)(\w+)", code)
    assert [pair for pair in mentioned if not hasattr(OWNERS[pair[0]], pair[1])] == []


def test_the_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs/make_api.py"))["page"]()
    assert (ROOT / "docs/api.md").read_text("utf-8") == page, "Run `make docs`."
