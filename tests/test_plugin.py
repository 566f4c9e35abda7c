"""The pytest plugin, as a user meets it: through a pytest of its own."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import actormpi as mpi

SAMPLE = """
import dataclasses, os, pytest

@dataclasses.dataclass
class Point:
    x: int

@pytest.mark.ranks(2, transport=["inprocess", "shm"])
@pytest.mark.parametrize("step", [7])
async def test_good(comm, step, tmp_path):
    (tmp_path / str(comm.rank)).touch()
    assert await comm.sendrecv(Point(step + comm.rank), 1 - comm.rank) == Point(8 - comm.rank)
    assert sorted(os.listdir(tmp_path)) == ["0", "1"]

@pytest.mark.ranks(2)
class TestOutcomes:
    async def test_assertion(self, comm):
        assert comm.rank * 21 != 21
        await comm.recv()

    async def test_did_not_raise(self, comm):
        with pytest.raises(ZeroDivisionError):
            1 / comm.rank
        await comm.recv()

    async def test_skip(self, comm):
        if comm.rank:
            pytest.skip("not today")
        await comm.recv()

@pytest.mark.ranks(1, 3, transport="inprocess")
async def test_sizes(comm, request):
    assert request.node.name == f"test_sizes[inprocess-{comm.size}]"
"""

WITH_ASYNC_FIXTURE = """
import asyncio, pytest, pytest_asyncio

@pytest_asyncio.fixture
async def loop():
    return asyncio.get_running_loop()

@pytest.mark.asyncio
@pytest.mark.ranks(2, transport="inprocess")
async def test_loop(comm, loop):
    assert loop is asyncio.get_running_loop()
"""


def run_pytest(folder, files, *options):
    """Return the output, and each test's outcome and report by name."""
    for name, text in {"pytest.ini": "[pytest]", **files}.items():
        (folder / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "-p", "actormpi.launcher.pytest_plugin"]
    done = subprocess.run(
        [*command, "--junit-xml=report.xml", "--strict-markers", *options],
        cwd=folder,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=100,
    )
    tests = {}
    if (folder / "report.xml").exists():
        for case in ElementTree.parse(folder / "report.xml").iter("testcase"):
            tests[case.get("name")] = (case[0].tag, case[0].text) if len(case) else ("passed", "")
    return done.stdout + done.stderr, tests


def check_sample(tests, transports):
    for name in ("good[inprocess-7]", "good[shm-7]", "sizes[inprocess-1]", "sizes[inprocess-3]"):
        assert tests.pop(f"test_{name}") == ("passed", "")
    for transport in transports:
        for name, line, explanation in [
            ("assertion", "assert comm.rank * 21 != 21", "assert (1 * 21) != 21"),
            ("did_not_raise", "with pytest.raises(ZeroDivisionError)", "DID NOT RAISE"),
        ]:
            outcome, report = tests.pop(f"test_{name}[{transport}]")
            assert outcome == "failure"
            assert line in report and explanation in report and "Raised on rank 1." in report
        outcome, report = tests.pop(f"test_skip[{transport}]")
        assert outcome == "skipped" and "not today" in report
    assert not tests


def test_plain_pytest_reports_the_failing_ranks_assertion(tmp_path):
    option = "--ranks-transport=InProcess, shm"
    _, tests = run_pytest(tmp_path, {"test_sample.py": SAMPLE}, option, "--import-mode=importlib")
    check_sample(tests, ["inprocess", "shm"])


@pytest.mark.parametrize("mode", ["strict", "auto"])
def test_ranks_share_the_loop_of_pytest_asyncios_fixtures(tmp_path, mode):
    files = {"test_sample.py": SAMPLE + WITH_ASYNC_FIXTURE}
    _, tests = run_pytest(tmp_path, files, "-p", "pytest_asyncio.plugin", f"--asyncio-mode={mode}")
    assert tests.pop("test_loop[inprocess]") == ("passed", "")
    check_sample(tests, ["inprocess"])


DEADLOCKED = """
import pytest

@pytest.mark.timeout(4)
@pytest.mark.ranks(2, transport=["inprocess", "shm"])
async def test_deadlock(comm):
    await comm.recv(1 - comm.rank, tag=5)

@pytest.mark.timeout(0.5)
@pytest.mark.ranks(2)
async def test_endless(comm):
    while comm.rank:
        pass

@pytest.mark.ranks(2)
async def test_next(comm):
    assert await comm.allreduce(1) == 2
"""


@pytest.mark.parametrize("plugin", [[], ["-p", "pytest_asyncio.plugin", "--asyncio-mode=auto"]])
def test_a_deadlocked_test_fails_with_each_ranks_wait_and_the_run_goes_on(tmp_path, plugin):
    _, tests = run_pytest(tmp_path, {"test_it.py": DEADLOCKED}, "-p", "pytest_timeout", *plugin)
    for transport in ("inprocess", "shm"):
        outcome, report = tests[f"test_deadlock[{transport}]"]
        assert outcome == "failure" and "Timeout" in report
        assert report.count("await comm.recv(1 - comm.rank, tag=5)") == 2
        assert "cycle of waits" in report
    outcome, report = tests["test_endless[inprocess]"]
    assert outcome == "failure" and "Timeout" in report and "while comm.rank" in report
    assert tests["test_next[inprocess]"] == ("passed", "")


def test_a_projects_own_mark_called_ranks_is_left_alone(tmp_path):
    files = {
        "pytest.ini": "[pytest]\nmarkers = ranks: sorts a league table",
        "test_it.py": "import pytest\n@pytest.mark.ranks('first')\ndef test(): pass",
    }
    assert run_pytest(tmp_path, files)[1] == {"test": ("passed", "")}


def test_the_plugin_loads_without_private_or_recent_parts_of_pytest():
    script = """
import sys, pytest
sys.modules["_pytest.assertion.rewrite"] = None
del pytest.Config, pytest.Parser, pytest.Metafunc
pytest.hookimpl = lambda hookwrapper=False, trylast=False: lambda function: function  # pluggy 1.0
import actormpi.launcher.pytest_plugin
assert "numpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_a_misused_mark_is_explained(tmp_path):
    mistakes = {
        "ranks\nasync def test(comm)": "needs numbers of ranks",
        "ranks(0)\nasync def test(comm)": "needs numbers of ranks",
        "ranks(2)\ndef test(comm)": "must be `async def`",
        "ranks(2)\nasync def test()": "take `comm`",
        "ranks(2, transport='udp')\nasync def test(comm)": "Choose from inprocess",
        "ranks(2, transports='shm')\nasync def test(comm)": "no option 'transports'",
    }
    files = {
        f"test_{index}.py": f"import pytest\n@pytest.mark.{text}: pass"
        for index, text in enumerate(mistakes)
    }
    _, tests = run_pytest(tmp_path, files)
    for index, advice in enumerate(mistakes.values()):
        outcome, report = tests[f"test_{index}"]
        assert outcome == "error" and advice in report


def test_an_unknown_transport_option_lists_the_valid_ones(tmp_path):
    output, _ = run_pytest(tmp_path, {}, "--ranks-transport=udp")
    assert "'udp'. Choose from inprocess, auto, shm" in output


@pytest.mark.ranks(4, transport="shm", ranks_per_process=2)
async def test_the_mark_can_put_several_ranks_in_a_process(comm):
    assert await comm.sendrecv(os.getpid(), comm.rank ^ 1, source=comm.rank ^ 1) == os.getpid()
    assert await comm.sendrecv(os.getpid(), comm.rank ^ 2, source=comm.rank ^ 2) != os.getpid()


@pytest.mark.ranks(2, transport="shm", survive=True)
async def test_the_mark_can_let_ranks_survive(comm):
    if comm.rank == 1:
        os._exit(3)
    with pytest.raises(mpi.RankFailedError):
        await comm.recv(1)
