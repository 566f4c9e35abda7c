"""Every window rule again, between processes, and with all kinds of origin in one job."""

import pytest

from actormpi.launcher import launch

from . import (
    test_access,
    test_arrays,
    test_atomics,
    test_cancelling,
    test_epochs,
    test_leaving,
    test_ordering,
)
from .support import MAKERS

MODULES = (
    test_access,
    test_arrays,
    test_atomics,
    test_cancelling,
    test_epochs,
    test_leaving,
    test_ordering,
)
LAYOUTS = {
    "shm": {"transport": "shm"},
    "zmq": {"transport": "zmq"},
    "siblings-and-zmq": {"transport": "zmq", "ranks_per_process": 2},
}


def rules_of(size):
    tests = [test for module in MODULES for test in vars(module).values()]
    return [test for test in tests if getattr(test, "rule_size", None) == size]


async def obey(comm, rules):
    for rule in rules:
        for make in MAKERS:
            await comm.barrier()
            try:
                await rule(comm, make)
            except BaseException as error:
                error.add_note(f"In {rule.__name__}, on a window that is {make.__name__}.")
                raise
    return len(rules)


@pytest.mark.parametrize(
    ("layout", "size"),
    [(layout, size) for layout in LAYOUTS for size in (2, 4) if size > 2 or "-" not in layout],
)
async def test_the_rules_hold_between_processes(layout, size):
    rules = rules_of(size)
    assert rules
    assert await launch(obey, size, rules, **LAYOUTS[layout]) == [len(rules)] * size
