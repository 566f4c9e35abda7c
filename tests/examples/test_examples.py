"""Run each example as its docstring says to. The examples check their own results."""

import asyncio
import subprocess
import sys
from pathlib import Path

import aiohttp
import nbclient
import nbformat
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
RUN = [Path(sys.executable).with_name("actormpi"), "run", "--timeout", "60"]
LAST_WORDS = {
    "buffered_producer": "3 consumers received all 60 frames",
    "checkpoint": "All cells are right after 200 steps",
    "conjugate_gradient": "4 ranks solved for 3600 unknowns",
    "heat": "matches the serial solve",
    "hello": "Rank 0 of 4 was greeted by rank 3",
    "histogram": "Counted all 20000 samples",
    "matrix_chain": "in the order 0-1-2-3: 43/30",
    "sample_sort": "Sorted 400000 keys",
    "sgd": "all 4 models agree",
    "task_farm": "9592 primes",
    "work_counter": "Each of 200 tasks was done once",
}
BLOCKING = {"conjugate_gradient"}
LAYOUTS = {
    "inprocess": ["--ranks-per-process", "4"],
    "shm": [],
    "tcp": ["--transport", "tcp"],
    "zmq": ["--transport", "zmq"],
}


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_an_example_finishes_on_four_ranks_with_no_arguments(name, transport):
    if name in BLOCKING and transport == "inprocess":
        pytest.skip("a script that opens its own Session is one rank in each process")
    assert LAST_WORDS[name] in output(*RUN, "-n", "4", *LAYOUTS[transport], EXAMPLES / f"{name}.py")


def test_heat_runs_as_a_plain_script():
    assert LAST_WORDS["heat"] in output(sys.executable, EXAMPLES / "heat.py")


def test_heat_draws_a_plate_that_the_ranks_share_unevenly(tmp_path):
    picture = tmp_path / "a plate.png"
    output(*RUN, "-n", "7", EXAMPLES / "heat.py", "--side", "10", "--picture", picture)
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("ranks", "layout"), [("4", "shm"), ("4", "zmq"), ("2", "shm")])
def test_the_farm_finishes_after_losing_a_worker(ranks, layout):
    farm = [EXAMPLES / "task_farm.py", "--lose", "1"]
    command = [*RUN, "-n", ranks, *LAYOUTS[layout], "--survive", *farm]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert "Lost rank 1" in done.stdout
    assert LAST_WORDS["task_farm"] in done.stdout
    assert done.returncode == 0


async def test_concurrent_handlers_each_get_their_own_answer():
    points = np.vstack([np.random.default_rng(rank).random((20_000, 2)) for rank in range(4)])
    targets = np.random.default_rng(99).random((40, 2)).tolist()
    command = [*RUN, "-n", "4", EXAMPLES / "service/search.py", "--port", "0"]
    job = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    try:
        address = (await job.stdout.readline()).decode().split()[-1]
        async with aiohttp.ClientSession(address) as client:

            async def nearest(x, y):
                async with client.get("/nearest", params={"x": str(x), "y": str(y)}) as response:
                    return (await response.json())["point"] if response.ok else response.status

            assert [await nearest(x, 0) for x in ("left", "nan", "")] == [400] * 3
            found = await asyncio.gather(*(nearest(*target) for target in targets))
            await client.post("/stop")
        assert found == [points[np.hypot(*(points - t).T).argmin()].tolist() for t in targets]
        assert await job.wait() == 0
    finally:
        if job.returncode is None:
            job.terminate()
            await job.wait()


def test_the_notebook_runs_in_a_real_kernel():
    notebook = nbformat.read(EXAMPLES / "notebook/pi.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=60).execute()
    printed = "".join(out["text"] for cell in notebook.cells for out in cell.get("outputs", []))
    assert "pi is about 3.14" in printed
    assert "caught ZeroDivisionError" in printed
    assert "rank 2" in printed
