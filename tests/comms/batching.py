"""Check many rules in one job, since starting processes costs more than most rules do."""

import asyncio
import traceback

import pytest

import actormpi as mpi


async def check_all(world, rules):
    failures = {}
    for rule in rules:
        try:
            async with asyncio.timeout(30), mpi.Session() as session:
                await rule(session.world)
        except Exception:
            failures[rule.__name__] = f"rank {world.rank}: {traceback.format_exc()}"
    return failures


def on_ranks(n, **environment):
    """Return a decorator that makes a test of `async def rule(comm)`.

    On each transport, the first such test runs all rules, each in a session of its own.
    """
    rules = []
    outcomes = {}

    def decorate(rule):
        async def test(run, transport, monkeypatch):
            if transport not in outcomes:
                for variable, value in environment.items():
                    monkeypatch.setenv(variable, value)
                outcomes[transport] = await run(check_all, n, rules)
            failures = [rank.get(rule.__name__) for rank in outcomes[transport]]
            assert not any(failures), "\n".join(filter(None, failures))

        rules.append(rule)
        return test

    return decorate


def refused(error_class, match=None):
    return pytest.raises(
        mpi.MPIError, match=match, check=lambda error: error.error_class == error_class
    )
