"""`MPI.Request` and its kinds.

Upper- and lower-case methods complete a request alike, and may be mixed. The lower-case ones
also return the object that it has received, if any.
"""

from __future__ import annotations

from asyncio import CancelledError
from typing import Any

import cython
from cython.cimports.actormpi.compat.status import report

from actormpi.actor.receive import Receive
from actormpi.api.handle import Handle
from actormpi.api.waiting import waitany
from actormpi.base.errors import DeadlockError, MPIError
from actormpi.base.operation import Operation
from actormpi.compat import errors
from actormpi.compat.constants import UNDEFINED
from actormpi.compat.error_classes import ERR_IN_STATUS, ERR_REQUEST
from actormpi.compat.objects import Object, predefine
from actormpi.compat.status import Status

# What is done with a finished request: `Get_status`, `Wait` or `wait`.
PEEK = cython.declare(cython.int, 0)
COMPLETE = cython.declare(cython.int, 1)
LOAD = cython.declare(cython.int, 2)


@cython.freelist(64)
@cython.cclass
class Pending:
    """A native operation, and what is left to do once it has finished."""

    handle: Handle | None  # None while it is inactive.
    then: Any  # Takes the native result, and returns what a lower-case wait gives.
    raw: Any  # If set, an upper-case wait calls this in its place.
    subject: Object | None  # Whose error handler applies.
    restart: Any  # Returns the `Pending` of a persistent request's next round.
    query: Any  # Fills a status, in place of the native operation.
    on_cancel: Any

    def complete(self, status: Any) -> Any:
        """Wait, and become inactive."""
        handle: Handle | None = self.handle
        if handle is None:
            report(status, None)
            return None
        try:
            result = handle.wait()
        except (MPIError, CancelledError) as error:
            if not handle.operation.finished:
                raise self._failure(error) from None
            self.describe(status)
            self.handle = None
            if isinstance(error, MPIError):
                raise self._failure(error) from None
            return None
        try:
            self.describe(status)
        finally:
            self.handle = None
        return None if self.then is None else self.then(result)

    def describe(self, status: Any) -> cython.int:
        """Fill in the status of a finished or inactive operation."""
        handle: Handle | None = self.handle
        if status is not None:
            report(status, None if handle is None else handle.status)
            status.cancelled = handle is not None and handle.cancelled()
        if self.query is not None and handle is not None:
            self.query(Status() if status is None else status)
        return 0

    def _failure(self, error: Any) -> Any:
        return errors.translate(error) if self.subject is None else self.subject._failed(error)


def pending(handle: Any, then: Any) -> Pending:
    made: Pending = Pending.__new__(Pending)
    made.handle, made.then = handle, then
    return made


def as_request(started: Pending) -> Request:
    request: Request = Request.__new__(Request)
    request._state = started
    return request


class Request(Object):
    """A nonblocking operation. Completing it makes it null, unless it is persistent."""

    _kind = "REQUEST"
    _error_class = ERR_REQUEST

    def Wait(self, status: Any = None) -> Any:
        self._complete(status, False)
        return True

    def wait(self, status: Any = None) -> Any:
        return self._complete(status, True)

    def Test(self, status: Any = None) -> Any:
        if not _is_over(self):
            return False
        self._complete(status, False)
        return True

    def test(self, status: Any = None) -> Any:
        return (True, self._complete(status, True)) if _is_over(self) else (False, None)

    def Get_status(self, status: Any = None) -> Any:
        """As `Test`, but leave the request as it is."""
        if not _is_over(self):
            return False
        _peek(self, status)
        return True

    def get_status(self, status: Any = None) -> Any:
        return Request.Get_status(self, status)

    def Cancel(self) -> None:
        state: Pending = self._live()
        if state.on_cancel is not None:
            state.on_cancel()
        elif state.handle is not None and is_stranded(state.handle.operation):
            assert state.handle.session is not None
            with state.handle.session.lock:
                state.handle.operation.mark_seen()
                state.handle.operation.error = CancelledError()
        elif state.handle is not None:
            state.handle.cancel()

    def cancel(self) -> None:
        Request.Cancel(self)

    def Free(self) -> None:
        """Become null. An operation that is under way goes on."""
        self._live()
        self._state = None

    @classmethod
    def Waitany(cls, requests: Any, status: Any = None) -> Any:
        return _any(requests, status, True, False)[0]

    @classmethod
    def waitany(cls, requests: Any, status: Any = None) -> Any:
        return _any(requests, status, True, True)[::2]

    @classmethod
    def Testany(cls, requests: Any, status: Any = None) -> Any:
        return _any(requests, status, False, False)[:2]

    @classmethod
    def testany(cls, requests: Any, status: Any = None) -> Any:
        return _any(requests, status, False, True)

    @classmethod
    def Get_status_any(cls, requests: Any, status: Any = None) -> Any:
        finished = _finished(requests, False, True)
        if finished is None:
            report(status, None)
        elif finished:
            _peek(requests[finished[0]], status)
        return finished[0] if finished else UNDEFINED, finished != []

    @classmethod
    def get_status_any(cls, requests: Any, status: Any = None) -> Any:
        return Request.Get_status_any(requests, status)

    @classmethod
    def Waitall(cls, requests: Any, statuses: Any = None) -> Any:
        _each(requests, statuses, COMPLETE)
        return True

    @classmethod
    def waitall(cls, requests: Any, statuses: Any = None) -> Any:
        return _each(requests, statuses, LOAD)

    @classmethod
    def Testall(cls, requests: Any, statuses: Any = None) -> Any:
        return _all_over(requests) and Request.Waitall(requests, statuses)

    @classmethod
    def testall(cls, requests: Any, statuses: Any = None) -> Any:
        return (True, _each(requests, statuses, LOAD)) if _all_over(requests) else (False, None)

    @classmethod
    def Get_status_all(cls, requests: Any, statuses: Any = None) -> Any:
        if not _all_over(requests):
            return False
        _each(requests, statuses, PEEK)
        return True

    @classmethod
    def get_status_all(cls, requests: Any, statuses: Any = None) -> Any:
        return Request.Get_status_all(requests, statuses)

    @classmethod
    def Waitsome(cls, requests: Any, statuses: Any = None) -> Any:
        return _some(requests, statuses, True, COMPLETE)[0]

    @classmethod
    def waitsome(cls, requests: Any, statuses: Any = None) -> Any:
        return _some(requests, statuses, True, LOAD)

    @classmethod
    def Testsome(cls, requests: Any, statuses: Any = None) -> Any:
        return _some(requests, statuses, False, COMPLETE)[0]

    @classmethod
    def testsome(cls, requests: Any, statuses: Any = None) -> Any:
        return _some(requests, statuses, False, LOAD)

    @classmethod
    def Get_status_some(cls, requests: Any, statuses: Any = None) -> Any:
        return _some(requests, statuses, False, PEEK)[0]

    @classmethod
    def get_status_some(cls, requests: Any, statuses: Any = None) -> Any:
        return _some(requests, statuses, False, PEEK)[0]

    def _complete(self, status: Any, loads: cython.bint) -> Any:
        state: Pending | None = self._state
        if state is None:
            report(status, None)
            return None
        if not loads and state.raw is not None:
            state.then = state.raw
        try:
            return state.complete(status)
        finally:
            if state.handle is None and state.restart is None:
                self._state = None


@cython.cclass
class Prequest(Request):
    """A persistent request: it can be started again each time that it has completed."""

    def Start(self) -> None:
        state: Pending = self._state or self._live()
        if state.restart is None or state.handle is not None:
            raise errors.failure(ERR_REQUEST, "only an inactive, persistent request starts.")
        started: Pending = cython.cast(Request, state.restart())._state
        state.handle, state.then, state.subject = started.handle, started.then, started.subject

    @classmethod
    def Startall(cls, requests: Any) -> None:
        for request in requests:
            Prequest.Start(request)


def persistent(start: Any) -> Any:
    """Return an inactive request, each round of which is the request that `start()` returns."""
    request: Request = Prequest.__new__(Prequest)
    request._state = state = pending(None, None)
    state.restart = start
    return request


def is_stranded(operation: Operation) -> cython.bint:
    """Say whether this is a receive that has failed only because its sources have finalized.

    A correct program may test or cancel such a receive. Only waiting for it is an error.
    """
    error = operation.error
    return error is not None and isinstance(error, DeadlockError) and isinstance(operation, Receive)


@cython.cfunc
def _handle_of(request: Any) -> Any:
    if not isinstance(request, Request):
        raise TypeError(f"an MPI.Request is needed, not {request!r}.")
    state: Pending | None = cython.cast(Request, request)._state
    return None if state is None else state.handle


@cython.cfunc
def _is_over(request: Any) -> cython.bint:
    handle: Handle | None = _handle_of(request)
    return handle is None or (handle.done() and not is_stranded(handle.operation))


@cython.cfunc
def _all_over(requests: Any) -> cython.bint:
    for request in requests:  # noqa: SIM110
        if not _is_over(request):
            return False
    return True


@cython.cfunc
def _peek(request: Request, status: Any) -> cython.int:
    state: Pending | None = request._state
    return report(status, None) if state is None else state.describe(status)


@cython.cfunc
def _finished(requests: Any, wait: cython.bint, first: cython.bint) -> Any:
    """Return the indices of the finished requests, or the `first`. None: not one is active."""
    active: list[Any] = []
    finished: list[Any] = []
    stranded: list[Any] = []
    handle: Handle | None
    index: cython.Py_ssize_t = -1
    for request in requests:
        index += 1
        handle = _handle_of(request)
        if handle is None:
            continue
        if not (handle.operation.finished if active or finished else handle.done()):
            active.append(handle)
        elif is_stranded(handle.operation):
            stranded.append(index)
        else:
            finished.append(index)
            if first:
                break
    if finished or (not wait and (active or stranded)):
        return finished
    if not active:
        return stranded or None
    try:
        waitany(active).wait()
    except (MPIError, CancelledError) as error:
        if not [handle for handle in active if handle.operation.finished]:
            raise errors.translate(error) from None  # type: ignore[arg-type]
    return _finished(requests, True, first)


@cython.cfunc
def _any(requests: Any, status: Any, wait: cython.bint, loads: cython.bint) -> tuple[Any, ...]:
    """Complete one request if possible. Return its index, whether to stop, and its object."""
    finished = _finished(requests, wait, True)
    if finished:
        return (
            finished[0],
            True,
            cython.cast(Request, requests[finished[0]])._complete(status, loads),
        )
    if finished is None:
        report(status, None)
    return UNDEFINED, finished is None, None


@cython.cfunc
def _some(requests: Any, statuses: Any, wait: cython.bint, how: cython.int) -> Any:
    finished = _finished(requests, wait, False)
    if finished is None:
        return None, None
    return finished, _each([requests[index] for index in finished], statuses, how)


@cython.cfunc
def _each(requests: Any, statuses: Any, how: cython.int) -> list[Any]:
    """Complete the requests, or only look at them. A list of statuses grows as needed."""
    results: list[Any] = []
    for request in requests:
        _handle_of(request)
        status = None
        if isinstance(statuses, list) and len(statuses) == len(results):
            statuses.append(Status())
        if statuses is not None and len(results) < len(statuses):
            status = statuses[len(results)]
        try:
            results.append(
                cython.cast(Request, request)._complete(status, how == LOAD)
                if how != PEEK
                else _peek(request, status)
            )
        except errors.Exception as error:
            if status is not None:
                status.error = error.error_code
            summary = errors.failure(ERR_IN_STATUS, f"request {len(results)}: {error}")
            raise summary from error
    return results


REQUEST_NULL = predefine(Request, "REQUEST_NULL", None)
