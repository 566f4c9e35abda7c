"""Run one test body on each transport. `tcp` begins on ZeroMQ, and then changes path."""

import zlib
from collections import defaultdict

import pytest

import actormpi as mpi
from actormpi.launcher import launch

BETWEEN_PROCESSES = {"shm", "tcp", "zmq"}


def pytest_addoption(parser):
    text = "leave out the slow tests, and run each other case on one transport between processes"
    parser.addoption("--quick", action="store_true", help=text)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    cases = defaultdict(list)
    for item in items:
        name, _, parameters = item.nodeid.removesuffix("]").partition("[")
        words = parameters.split("-")
        if BETWEEN_PROCESSES.intersection(words):
            cases[name, *(word for word in words if word not in BETWEEN_PROCESSES)].append(item)
    omitted = {item for item in items if item.get_closest_marker("slow")}
    for case, variants in cases.items():
        del variants[zlib.crc32(repr(case).encode()) % len(variants)]
        omitted.update(variants)
    config.hook.pytest_deselected(items=list(omitted))
    items[:] = [item for item in items if item not in omitted]


@pytest.fixture(params=["inprocess", "shm", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def run(transport):
    """`await run(main, n, *args)` gives the results of `n` ranks on this test's transport."""

    async def run(main, n, *args):
        if transport == "inprocess":
            return await mpi.run_inprocess(main, n, *args)
        return await launch(main, n, *args, transport=transport)

    return run
