"""`launch`: run a function as a job of processes, and bring back its results or its error."""

import codecs
import math
import pickle
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from actormpi.base import shipped
from actormpi.base.descriptors import memory_file
from actormpi.base.errors import ArgumentError, MPIError, RankFailedError
from actormpi.transport.environment import TRANSPORTS

from .job import Job, new_secret
from .outcome import Failure, Process
from .output import Stream

if TYPE_CHECKING:
    from actormpi.api.request import Call

T = TypeVar("T")


class RankTraceback(Exception):
    """The traceback of an exception as the rank's own process saw it."""


def launch(
    main: Callable[..., Awaitable[T]],
    n: int,
    *args: object,
    transport: str = "auto",
    ranks_per_process: int = 1,
    survive: bool = False,
    grace: float = Job.grace,
) -> "Call[list[T]]":
    """Run `main(comm, *args)` on `n` ranks in new processes, and return their results by rank.

    `main`, `args` and the results travel by cloudpickle. What ranks print appears on
    `sys.stdout` and `sys.stderr`. `transport` is `"auto"`, `"shm"`, `"tcp"` or `"zmq"`.

    If a rank raises, the others are stopped and that first exception is raised here, with a
    note of its rank. A rank that dies raises `RankFailedError`; with `survive` the others go on,
    and that error is its result. Cancelling stops all ranks. Ranks that are being stopped have
    `grace` seconds to clean up, and are then killed.
    """
    # Host agents import this package too, and must not load numpy before thread counts are set.
    from actormpi.api.waitable import waitable

    return waitable(_launch)(main, n, args, transport, ranks_per_process, survive, grace)


async def _launch(
    main: Callable[..., Awaitable[T]],
    n: int,
    args: tuple[object, ...],
    transport: str,
    ranks_per_process: int,
    survive: bool,
    grace: float,
) -> list[T]:
    from actormpi.api.running import check_main, rank_count

    from .monitoring import run_monitored
    from .pickle_main import ship
    from .supervisor import Supervisor

    check_main(main)
    if transport not in TRANSPORTS:
        raise ArgumentError(f"transport is {transport!r}; choose from {', '.join(TRANSPORTS)}")
    if not isinstance(grace, int | float) or not 0 <= grace < math.inf:
        raise ArgumentError(f"grace must be a number of seconds, not {grace!r}.")
    size = rank_count("n", n)
    job = Job(
        "call",
        sys.argv,
        size,
        {"localhost": range(size)},
        rank_count("ranks_per_process", ranks_per_process),
        exports={"ACTORMPI_TRANSPORT": transport, "ACTORMPI_TRACE": "", **new_secret()},
        survive=survive,
        grace=grace,
    )
    with open(memory_file("actormpi-call"), "wb") as file:
        pickle.dump(sys.path, file)
        sent_by_value = ship((main, args), file)
        file.flush()
        job.call = file.fileno()
        outcome = await run_monitored(
            Supervisor(job, _text_stream("stdout"), _text_stream("stderr"))
        )
    with shipped.originals(sent_by_value):
        if outcome.cause:
            raise _as_error(outcome.cause)
        return [result for process in outcome.processes for result in _results(process, survive)]


def _text_stream(name: str) -> Stream:
    """Write through `sys`, where notebooks and pytest collect output."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def write(data: bytes) -> None:
        print(decoder.decode(data), end="", file=getattr(sys, name), flush=True)

    return Stream(write)


def _results(process: Process, survive: bool) -> list[Any]:
    if process.results is not None:
        return list(pickle.loads(process.results))
    silent = Failure(f"{process.name()} exited before main returned", 1, process.ranks)
    if not survive:
        raise _as_error(silent)
    return [_as_error(process.failure or silent) for _ in process.ranks]


def _as_error(failure: Failure) -> BaseException:
    if failure.aborted:
        return MPIError(failure.summary, "ERR_PROC_ABORTED")
    if not failure.traceback:
        return RankFailedError(failure.summary, failure.ranks)
    error: BaseException = MPIError(failure.summary)
    # An exception that does not survive pickling still shows its text and traceback.
    with suppress(Exception):
        error = pickle.loads(failure.pickled)
    if not any(note.startswith("Raised on rank") for note in getattr(error, "__notes__", ())):
        error.add_note(f"Raised on rank {failure.ranks[0]}.")
    error.__cause__ = RankTraceback("\n" + failure.traceback.rstrip())
    return error
