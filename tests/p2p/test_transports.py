"""Run every rule again in processes: many rules to a job, each in a session of its own."""

import asyncio
import warnings
from importlib import import_module
from pathlib import Path

import pytest

import actormpi as mpi
from actormpi.launcher import launch

MODULES = sorted(
    path.stem for path in Path(__file__).parent.glob("test_*.py") if "\n@rule(" in path.read_text()
)


def rules(modules, size):
    found = [test for name in modules for test in vars(import_module(f"p2p.{name}")).values()]
    return [test for test in found if getattr(test, "__dict__", {}).get("rule_size") == size]


async def obey(world, modules, size):
    """In a world larger than `size`, groups run side by side, with their ranks reversed."""
    ran = 0
    for test in rules(modules, size):
        try:
            async with asyncio.timeout(60), mpi.Session() as session:
                comm = session.world
                if comm.size > size:
                    comm = await comm.split(comm.rank % (comm.size // size), -comm.rank)
                await test(comm)
        except (Exception, pytest.fail.Exception) as error:
            raise AssertionError(f"{test.__module__}.{test.__name__}: {error!r}") from error
        ran += 1
    return ran


async def obey_without_warnings(world, modules, size):
    seen = []
    warnings.simplefilter("always", RuntimeWarning)
    warnings.showwarning = lambda message, *details: seen.append(str(message))
    ran = await obey(world, modules, size)
    assert not seen, seen
    return ran


@pytest.mark.parametrize("transport", ["shm", "zmq", "tcp"])
@pytest.mark.parametrize(
    ("module", "size"),
    [(module, size) for module in MODULES for size in (2, 3) if rules([module], size)],
)
async def test_rules_hold_between_processes(module, size, transport):
    ran = await launch(obey_without_warnings, size, [module], size, transport=transport)
    assert ran == [len(rules([module], size))] * size


@pytest.mark.parametrize(
    ("transport", "size", "ranks_per_process"), [("shm", 2, 2), ("zmq", 3, 3)], ids=str
)
async def test_rules_hold_among_ranks_that_share_processes(transport, size, ranks_per_process):
    options = {"transport": transport, "ranks_per_process": ranks_per_process}
    ran = await launch(obey_without_warnings, 2 * size, MODULES, size, **options)
    assert ran == [len(rules(MODULES, size))] * 2 * size


def test_rules_hold_in_process_on_uvloop():
    import uvloop

    assert uvloop.run(mpi.run_inprocess(obey, 2, MODULES, 2)) == [len(rules(MODULES, 2))] * 2
