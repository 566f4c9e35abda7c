"""The coroutine object through which a task waits for an operation.

The operation has started before its handle exists, so awaiting only collects. A finished
one returns without a trip through the event loop, unless the loop is overdue.
"""

from __future__ import annotations

import warnings
from asyncio import CancelledError, InvalidStateError, current_task
from typing import Any

import cython
from cython.cimports.actormpi.base.native import current_thread, install_slots, now
from cython.cimports.actormpi.transport.progress import park

from actormpi.actor.context import SessionState
from actormpi.actor.node import Node
from actormpi.api.request import Request
from actormpi.base.operation import Operation
from actormpi.base.status import Status
from actormpi.transport.progress import Parked

TURNS = cython.declare(cython.int, 3)  # A bare yield is cheaper than a future, for a few turns.


@cython.no_gc_clear
@cython.freelist(256)
@cython.cclass
class Handle:
    operation: Operation
    session: SessionState | None  # None only for a wait on nothing.
    call: str
    plain: cython.bint  # From a call such as `recv`: it must be awaited, and only once.
    awaited: cython.bint
    turning: cython.bint  # It has yielded for one turn of the loop.
    turns: cython.int
    since: cython.long
    parked: Parked | None
    task: object  # The first to suspend on a request,
    others: dict[object, Handle] | None  # and the handles of later ones.
    thrown: BaseException | None  # Raised as soon as the caller's arrays are free.

    def step(self) -> object:
        """Return what to yield to the task, or `...` once the result can be taken."""
        self.awaited = True
        operation: Operation = self.operation
        if self.session is None:
            return ...
        node: Node = self.session.node
        resumed: cython.bint = self._resume()
        if self.thrown is not None:
            if not operation.abandon(self.plain):
                return self._yield_turn()
            error, self.thrown = self.thrown, None
            raise error
        if not operation.finished:
            node.check_thread()
            if node.tracer is not None and not self.since:
                self.since = now()
            node.spin(operation)
        if node.batching:
            node.flush()
        if operation.finished:
            if operation.error is not None and operation.held():
                return self._yield_turn()
            if not resumed and node.overdue():
                return self._yield_turn()
            if self.since:
                node.tracer.waited(self.session, self.call, self.since, now())
                self.since = 0
            return ...
        if self.turns < TURNS and not node.throttled:
            self.turns += 1
            return self._yield_turn()
        self._own()
        self.parked = park(node, operation, self.session, self.call)
        return self.parked.future

    def _of_this_task(self) -> Handle:
        """Return the handle that keeps the running task's wait. Several may await one request."""
        if self.task is None:
            return self
        task = current_task()
        if task is self.task:
            return self
        if self.others is None:
            self.others = {}
        if task not in self.others:
            self.others[task] = _new_handle(self.session, self.operation, self.call, False)
        return self.others[task]

    def _yield_turn(self) -> Any:
        assert self.session is not None
        self._own()
        self.turning = True
        self.session.node.runnable += 1
        if now() > self.session.node.slice_end:  # The next turn starts a new slice.
            self.session.node.schedule_poll()
        return None

    def _own(self) -> cython.int:
        if not self.plain and self.task is None:
            self.task = current_task()
        return 0

    def _resume(self) -> cython.bint:
        """Undo the last suspension, and say whether there was one."""
        if self.turning and self.session is not None:
            self.turning = False
            self.session.node.runnable -= 1
            return True
        if self.parked is None:
            return False
        self.parked.leave()
        self.parked = None
        return True

    # The coroutine protocol. `install_slots` sends `await` and `next` straight to `step`.

    def __await__(self) -> Any:
        return self

    def send(self, value: None) -> object:
        return next(self)  # type: ignore[call-overload]

    def throw(self, kind: Any, error: Any = None, traceback: Any = None) -> object:
        error = kind if error is None else error
        error = error() if isinstance(error, type) else error
        if self.session is None:
            raise error
        self._of_this_task().thrown = error
        if self.plain and not self.operation.finished:
            self.operation.abandoned = True
        return self.send(None)

    def close(self) -> None:
        self.awaited = True
        self._resume()
        if self.session is not None and self.session.node.thread == current_thread():
            self.operation.abandon(self.plain)

    def __dealloc__(self) -> None:
        if self.plain and not self.awaited:
            warnings.warn(
                f"{self.call}() was never awaited. Write `await {self.call}(...)`.",
                RuntimeWarning,
                stacklevel=1,
            )
            if self.session is not None and self.session.node.thread == current_thread():
                self.operation.abandon(True)

    def __bool__(self) -> bool:
        raise TypeError(f"the result of {self.call}() has no truth value. Await it, or use done().")

    def __repr__(self) -> str:
        state = "done" if self.operation.finished else f"waiting: {self.operation.describe()}"
        return f"<Request {self.call}(), {state}>"

    # `Request`.

    def done(self) -> bool:
        """Advance a little, and say whether the operation is over."""
        # A finished send may still lie in a batch.
        if self.session is not None and (not self.operation.finished or self.session.node.batching):
            self.session.node.test(self.operation)
        if self.operation.error is not None and self.operation.held():
            return False
        return self.operation.finished

    def result(self) -> Any:
        """Return the result of a finished operation, or raise its error."""
        if not self.done():
            raise InvalidStateError(f"{self.call}() has not finished. Await it, or check done().")
        self.awaited = True
        return self.operation.collect()

    def cancel(self) -> bool:
        """Try to withdraw an unmatched send or receive. See `Request.cancel`."""
        if self.session is not None:
            self.session.node.check_thread()
        return self.operation.cancel()

    def cancelled(self) -> bool:
        """Say whether the operation has been withdrawn."""
        return isinstance(self.operation.error, CancelledError)

    @property
    def status(self) -> Status:
        return self.operation.status()


@cython.cfunc
def _step(handle: object) -> object:
    return cython.cast(Handle, handle)._of_this_task().step()


@cython.cfunc
def _collect(handle: object) -> object:
    return cython.cast(Handle, handle).operation.collect()


install_slots(Handle, _step, _collect)
Request.register(Handle)


def as_request(session: SessionState | None, operation: Operation, call: str) -> Request[Any]:
    """Return the `Request` of a nonblocking call."""
    return _new_handle(session, operation, call, False)  # type: ignore[return-value]


def as_call(session: SessionState | None, operation: Operation, call: str) -> Request[Any]:
    """Return what a plain call, such as `recv`, gives its caller to await."""
    return _new_handle(session, operation, call, True)  # type: ignore[return-value]


@cython.cfunc
@cython.inline
def _new_handle(
    session: SessionState | None, operation: Operation, call: str, plain: cython.bint
) -> Handle:
    handle: Handle = Handle.__new__(Handle)
    handle.operation = operation
    handle.session = session
    handle.call = call
    handle.plain = plain
    if session is not None and (not operation.finished or operation.error is not None):
        if operation.finished and operation.ledger is None:
            session.unseen[operation] = None
        operation.ledger = session.unseen
    return handle
