"""Run a program's `main` for each rank that this process hosts."""

import asyncio
import copy
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

import uvloop

from actormpi.actor.actor import Actor, new_node
from actormpi.actor.node import Node
from actormpi.api.session import Session, current_actor, job_node
from actormpi.base.errors import ArgumentError

T = TypeVar("T")
Main = Callable[..., Awaitable[T]]


def run(main: Main[T], *args: Any) -> T:
    """Join the job, run `main(comm, *args)` on uvloop for each rank of this process.

    Returns the lowest rank's result. Started without a launcher, the job has one rank.
    """
    return run_hosted(main, args)[0]


def run_hosted(main: Main[T], args: tuple[Any, ...], copy_args: bool = False) -> list[T]:
    async def host() -> list[T]:
        return await run_ranks(await job_node(), main, args, copy_args)

    return uvloop.run(host())


async def run_inprocess(main: Main[T], n: int, *args: Any) -> list[T]:
    """Run `n` ranks as actors in the running loop, and return their results by rank.

    Each gets its own copy of `args`. If one raises, the others are stopped.
    """
    if not isinstance(n, int) or n < 1:
        raise ArgumentError(f"a job needs at least one rank, not {n!r}.")
    return await run_ranks(new_node(n, range(n)), main, args, copy_args=True)


async def run_ranks(node: Node, main: Main[T], args: tuple[Any, ...], copy_args: bool) -> list[T]:
    failures: list[BaseException] = []

    async def run_rank(actor: Actor) -> T:
        current_actor.set(actor)
        try:
            async with Session() as session:
                return await main(session.world, *(copy.deepcopy(args) if copy_args else args))
        except Exception as error:
            error.add_note(f"Raised on rank {actor.rank}.")
            failures.append(error)
            raise

    tasks = [asyncio.create_task(run_rank(actor)) for actor in cast(list[Actor], node.actors)]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    if failures:
        raise failures[0]
    return [task.result() for task in tasks]
