"""Wait for several requests at once. Cancelling such a wait cancels no request."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

import cython
from cython.cimports.actormpi.api.handle import as_call

from actormpi.actor.context import SessionState
from actormpi.api.handle import Handle
from actormpi.api.request import Call, Request
from actormpi.base.errors import ArgumentError, ArgumentTypeError, MPIError
from actormpi.base.operation import Operation

T = TypeVar("T")


class Wait(Operation):
    """Finishes when all of its operations have, or the first; or when one fails."""

    operations: list[Operation]
    missing: cython.Py_ssize_t

    def begin(self, requests: Any, every: cython.bint, call: str) -> Call[Any]:
        session: SessionState | None = None
        self.operations = []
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
            self.operations.append(handle.operation)
        if session is None:
            self.finished = True
            return as_call(None, self, call)
        session.lock.acquire()
        try:
            self._listen(every)
        finally:
            session.lock.release()
        return as_call(session, self, call)

    def _listen(self, every: cython.bint) -> cython.int:
        failed: cython.bint = False
        for operation in self.operations:
            self.missing += not operation.finished
            failed |= operation.error is not None
        if not every:
            self.missing = 0 < self.missing == len(self.operations)
        if failed or not self.missing:
            self.finished = True
        else:
            for operation in self.operations:
                if not operation.finished:
                    operation.listen(self)
        return 0

    def notify(self, operation: Operation) -> cython.int:
        self.missing -= 1
        if not self.finished and (not self.missing or operation.error is not None):
            self._stop_listening()
            self.finish()
        return 0

    def abandon(self, plain: cython.bint) -> cython.bint:
        self._stop_listening()
        return True

    def describe(self) -> str:
        pending = [op.describe() for op in self.operations if not op.finished]
        more = f", and {len(pending) - 3} more" if len(pending) > 3 else ""
        return ", ".join(pending[:3]) + more

    def is_unmatched_receive(self) -> bool:
        return all(op.finished or op.is_unmatched_receive() for op in self.operations)

    def needs(self) -> Iterable[int]:
        return {rank for op in self.operations if not op.finished for rank in op.needs()}

    def _stop_listening(self) -> cython.int:
        for operation in self.operations:
            if not operation.finished:
                operation.unlisten(self)
        return 0

    def raise_failures(self) -> None:
        """Raise an error of the first failure's type, which lists them all by index."""
        errors = {}
        operation: Operation
        for index, operation in enumerate(self.operations):
            if operation.error is not None:
                errors[index] = operation.error
                operation.mark_seen()
        first = errors[min(errors)]
        if not isinstance(first, MPIError):
            raise first
        summary = copy.copy(first)
        summary.args = (f"{len(errors)} request(s) failed, first number {min(errors)}: {first}",)
        summary.error_class = "ERR_IN_STATUS"
        summary.errors = errors  # type: ignore[attr-defined]
        raise summary from first


@cython.cclass
class _All(Wait):
    @cython.ccall
    def outcome(self) -> Any:
        for operation in self.operations:
            if operation.error is not None:
                self.raise_failures()
        return [operation.outcome() for operation in self.operations]


@cython.cclass
class _Any(Wait):
    @cython.ccall
    def outcome(self) -> Any:
        index: cython.Py_ssize_t
        for index in range(len(self.operations)):
            if self.operations[index].finished:
                return index, self.operations[index].collect()
        raise ArgumentError("waitany() needs at least one request.", "ERR_REQUEST")


@cython.cclass
class _Some(Wait):
    @cython.ccall
    def outcome(self) -> Any:
        for operation in self.operations:
            if operation.error is not None:
                self.raise_failures()
        return [(at, op.outcome()) for at, op in enumerate(self.operations) if op.finished]


def waitall(requests: Iterable[Request[T]]) -> Call[list[T]]:
    """Wait for all requests, and return their results in order.

    The first failure ends the wait. It is raised with `error_class` `"ERR_IN_STATUS"` and
    `errors`, a dict by index; the other requests go on, and keep their results.
    """
    wait: Wait = _All.__new__(_All)
    return wait.begin(requests, True, "waitall")


def waitany(requests: Iterable[Request[T]]) -> Call[tuple[int, T]]:
    """Wait for one request, and return its index and result. Remove it before the next call."""
    wait: Wait = _Any.__new__(_Any)
    return wait.begin(requests, False, "waitany")


def waitsome(requests: Iterable[Request[T]]) -> Call[list[tuple[int, T]]]:
    """Wait for at least one request, and return the index and result of each finished one."""
    wait: Wait = _Some.__new__(_Some)
    return wait.begin(requests, False, "waitsome")


def settled(session: SessionState, operation: Operation, call: str) -> Call[Any]:
    """Wait for an operation to end, and leave its result and its error to whoever owns it."""
    wait: Wait = Wait.__new__(Wait)
    wait.operations = [operation]
    wait.missing = 1
    wait.finished = operation.finished
    if not operation.finished:
        operation.listen(wait)
    return as_call(session, wait, call)
