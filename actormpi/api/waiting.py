"""Wait for several requests at once. Cancelling such a wait cancels no request."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

import cython
from cython.cimports.actormpi.api.handle import as_call

from actormpi.actor.context import SessionState
from actormpi.actor.waits import Wait, WaitAll, WaitAny, WaitSome
from actormpi.api.handle import Handle
from actormpi.api.request import Call, Request
from actormpi.base.errors import ArgumentTypeError
from actormpi.base.operation import Operation

T = TypeVar("T")


def waitall(requests: Iterable[Request[T]]) -> Call[list[T]]:
    """Wait for all requests, and return their results in order.

    The first failure ends the wait. It is raised with `error_class` `"ERR_IN_STATUS"` and
    `errors`, a dict by index; the other requests go on, and keep their results.
    """
    return _begin(WaitAll.__new__(WaitAll), requests, True, "waitall")


def waitany(requests: Iterable[Request[T]]) -> Call[tuple[int, T]]:
    """Wait for one request, and return its index and result. Remove it before the next call."""
    return _begin(WaitAny.__new__(WaitAny), requests, False, "waitany")


def waitsome(requests: Iterable[Request[T]]) -> Call[list[tuple[int, T]]]:
    """Wait for at least one request, and return the index and result of each finished one."""
    return _begin(WaitSome.__new__(WaitSome), requests, False, "waitsome")


def settled(session: SessionState, operation: Operation, call: str) -> Call[Any]:
    """Wait for an operation to end, and leave its result and its error to whoever owns it."""
    wait: Wait = Wait.__new__(Wait)
    with session.lock:
        wait.begin([operation], True)
    return as_call(session, wait, call)


@cython.cfunc
def _begin(wait: Wait, requests: Any, every: cython.bint, call: str) -> Call[Any]:
    session: SessionState | None = None
    operations: list[Operation] = []
    for request in requests:
        if type(request) is not Handle:
            raise ArgumentTypeError(
                f"{call}() takes requests, such as isend() and irecv() return, and not a "
                f"{type(request).__name__}.",
                "ERR_REQUEST",
            )
        handle: Handle = request
        if handle.plain:
            handle.close()
            raise ArgumentTypeError(
                f"{call}() takes requests, which keep their results if it is cancelled. "
                f"Use i{handle.call}() and not {handle.call}(), or asyncio.gather.",
                "ERR_REQUEST",
            )
        session = session if handle.session is None else handle.session
        operations.append(handle.operation)
    if session is None:  # All have finished.
        wait.begin(operations, every)
        return as_call(None, wait, call)
    session.lock.acquire()
    try:
        wait.begin(operations, every)
    finally:
        session.lock.release()
    return as_call(session, wait, call)
