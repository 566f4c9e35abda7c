"""The object through which a task or a thread waits for an operation.

The operation has started before its handle exists, so waiting only collects. A finished
one returns without a trip through the event loop, unless the loop is overdue.
"""

from __future__ import annotations

import numbers
import sys
import warnings
from asyncio import CancelledError, InvalidStateError, current_task, get_running_loop
from typing import Any

import cython
from cython.cimports.actormpi.base.native import install_slots, now
from cython.cimports.actormpi.transport.waiters import NEVER, step_aside
from cython.cimports.cpython.ref import Py_DECREF, Py_INCREF  # type: ignore[import-untyped]

from actormpi.actor.context import SessionState
from actormpi.api.request import Call, Request
from actormpi.base.errors import ArgumentError, ArgumentTypeError, MPIError
from actormpi.base.operation import Operation
from actormpi.base.status import Status
from actormpi.transport.progress import ProgressEngine
from actormpi.transport.waiters import TaskWaiter, ThreadWaiter

# A bare yield to the loop is cheaper than a future, for a few turns.
BARE_YIELDS_MAX = cython.declare(cython.int, 3)
# A handle may be freed at exit, when the module's own names have been cleared.
_warn = cython.declare(object, warnings.warn)


@cython.no_gc_clear
@cython.freelist(256)
@cython.cclass
class Handle:
    operation: Operation
    session: SessionState | None  # None only if the operation has finished.
    call: str
    plain: cython.bint  # From a call such as `recv`: it must be awaited, and only once.
    unawaited: cython.bint  # It is plain, and nobody has begun to wait for it.
    turning: cython.bint  # It has yielded for one turn of the loop.
    turns: cython.int
    since: cython.long  # When a traced wait began.
    waiter: TaskWaiter | None
    task: object  # The first to suspend on a request,
    others: dict[object, Handle] | None  # and the handles of later ones.
    thrown: BaseException | None  # Raised as soon as the caller's arrays are free.
    value: object  # The result, between `_advance` and `_collect`.

    # A thread's wait.

    def wait(self, timeout: Any = None) -> Any:
        """Block this thread, and return the result. See `Call.wait`."""
        deadline: cython.long = NEVER if timeout is None else _deadline(timeout)
        _note_awaited(self)
        operation: Operation = self.operation
        if self.session is None:
            return operation.collect()
        engine: ProgressEngine = self.session.engine
        engine.lock.acquire()
        try:
            if not operation.finished:
                self._block(engine, deadline)
                if not operation.finished:
                    raise TimeoutError(f"{self.call}() still waits for its {operation.describe()}.")
            if engine.batching:
                engine.flush()
            while operation.error is not None and operation.held():
                _pause(engine)
            if engine.overdue() and engine.running and engine.lock.depth == 1:
                engine.turn(True)
            return operation.collect()
        finally:
            engine.lock.release()

    def _block(self, engine: ProgressEngine, deadline: cython.long) -> cython.int:
        operation: Operation = self.operation
        if engine.lock.depth > 1:
            raise MPIError(
                f"{self.call}() cannot be waited for inside a reduction's operation or a pickling "
                "hook, since those run in the middle of another call."
            )
        self._trace(False)
        engine.spin(operation)
        if not operation.finished:
            waiter: ThreadWaiter = ThreadWaiter.__new__(ThreadWaiter)
            try:
                waiter.enter(engine, operation, self.session, self.call)
                waiter.block(deadline)
                if waiter.error is not None:
                    raise waiter.error
                if self.plain and not operation.finished:
                    raise TimeoutError(f"{self.call}() gave up on its {operation.describe()}.")
            except BaseException:
                operation.abandoned = self.plain and not operation.finished
                while not self._abandon():
                    _pause(engine)
                self._trace(True)
                raise
        return self._trace(True)

    # A task's wait.

    def _step(self, engine: ProgressEngine) -> object:
        """Return what to yield to the task, or `...` once the result can be taken."""
        operation: Operation = self.operation
        resumed: cython.bint = self._resume(engine)
        if self.thrown is not None:
            if not self._abandon():
                return self._yield_turn(engine)
            error, self.thrown = self.thrown, None
            self._trace(True)
            raise error
        if not operation.finished:
            self._trace(False)
            engine.spin(operation)
        if engine.batching:
            engine.flush()
        if operation.finished:
            if operation.error is not None and operation.held():
                return self._yield_turn(engine)
            if not resumed and engine.overdue():
                return self._yield_turn(engine)
            if self.since:
                self._trace(True)
            return ...
        if self.turns < BARE_YIELDS_MAX and engine.may_poll():
            self.turns += 1
            return self._yield_turn(engine)
        waiter: TaskWaiter = TaskWaiter.__new__(TaskWaiter)
        waiter.enter(engine, operation, self.session, self.call)
        self.waiter = waiter
        if not self.plain and self.task is None:
            self.task = waiter.task
        return waiter.future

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

    def _yield_turn(self, engine: ProgressEngine) -> Any:
        if not self.plain and self.task is None:
            self.task = current_task()
        if engine.running and now() > engine.slice_end:  # The loop's turn starts a new slice.
            engine.attach(get_running_loop())
            engine.reactor.raise_flag()
        self.turning = True
        engine.runnable += 1
        return None

    def _resume(self, engine: ProgressEngine) -> cython.bint:
        """Undo the last suspension, and say whether there was one."""
        if self.turning:
            self.turning = False
            engine.runnable -= 1
            return True
        waiter: TaskWaiter | None = self.waiter
        if waiter is None:
            return False
        self.waiter = None
        waiter.leave()
        if waiter.error is not None and self.thrown is None:
            self.thrown = waiter.error
        return True

    # What both share.

    def _abandon(self) -> cython.bint:
        """Let go of the caller's arrays. False asks to be called again."""
        try:
            return self.operation.abandon(self.plain)
        except MemoryError:  # With no room for a private copy, wait until they are not needed.
            return False

    def _trace(self, over: cython.bint) -> cython.int:
        assert self.session is not None
        tracer = self.session.node.tracer
        if tracer is not None and over and self.since:
            tracer.waited(self.session, self.call, self.since, now())
            self.since = 0
        elif tracer is not None and not self.since:
            self.since = now()
        return 0

    # The coroutine protocol. `install_slots` sends `await` and `next` straight to `_step`.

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
        _note_awaited(self)
        _close(self)

    def __dealloc__(self) -> None:
        if self.unawaited:
            _note_awaited(self)
            _warn(  # type: ignore[operator]
                f"{self.call}() was never awaited. Write `await {self.call}(...)` or "
                f"`{self.call}(...).wait()`.",
                RuntimeWarning,
                stacklevel=1,
            )
            _close(self)

    def __bool__(self) -> bool:
        # Since Python 3.12, the repr of a task asks for the truth of its coroutine.
        if sys._getframe().f_globals.get("__name__", "").startswith("asyncio."):
            return True
        raise TypeError(f"the result of {self.call}() has no truth value. Await it, or use done().")

    def __repr__(self) -> str:
        state = "done" if self.operation.finished else f"waiting: {self.operation.describe()}"
        return f"<Request {self.call}(), {state}>"

    # `Request`.

    def done(self) -> cython.bint:
        """Advance a little, and say whether the operation is over."""
        operation: Operation = self.operation
        if self.session is None:
            return True
        engine: ProgressEngine = self.session.engine
        engine.lock.acquire()
        try:
            # A finished send may still lie in a batch.
            if not operation.finished or engine.batching:
                engine.test(operation)
            return operation.finished and (operation.error is None or not operation.held())
        finally:
            engine.lock.release()

    def result(self) -> Any:
        """Return the result of a finished operation, or raise its error."""
        if not self.done():
            raise InvalidStateError(f"{self.call}() has not finished. Await it, or check done().")
        return self.wait()

    def cancel(self) -> bool:
        """Try to withdraw an unmatched send or receive. See `Request.cancel`."""
        if self.session is None:
            return False
        self.session.lock.acquire()
        try:
            return self.operation.cancel()
        finally:
            self.session.lock.release()

    def cancelled(self) -> bool:
        """Say whether the operation has been withdrawn."""
        return isinstance(self.operation.error, CancelledError)

    @property
    def status(self) -> Status:
        return self.operation.status()


@cython.cfunc
def _advance(awaitable: object) -> object:
    handle: Handle = cython.cast(Handle, awaitable)
    _note_awaited(handle)
    if handle.session is None:
        handle.value = handle.operation.collect()
        return ...
    engine: ProgressEngine = handle.session.engine
    engine.lock.acquire()
    try:
        yielded = handle._of_this_task()._step(engine)
        if yielded is ...:
            handle.value = handle.operation.collect()
        return yielded
    finally:
        engine.lock.release()


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _note_awaited(handle: Handle) -> cython.void:
    if handle.unawaited:
        handle.unawaited = False
        Py_DECREF(handle.operation)
        Py_DECREF(handle.session)


@cython.cfunc
def _collect(awaitable: object) -> object:
    handle: Handle = cython.cast(Handle, awaitable)
    value, handle.value = handle.value, None
    return value


@cython.cfunc
def _close(handle: Handle) -> cython.int:
    """Give up a wait that cannot be resumed to finish letting go of the caller's arrays."""
    if handle.session is None or handle.session.lock.is_inherited():
        return 0
    engine: ProgressEngine = handle.session.engine
    with engine.lock:
        handle._resume(engine)
        while not handle._abandon() and engine.lock.depth == 1 and engine.running:
            _pause(engine)
    return 0


@cython.cfunc
def _pause(engine: ProgressEngine) -> cython.int:
    """In a thread, stand in for a turn of the loop."""
    if engine.running:
        engine.turn(True)
    return step_aside(engine, -1, -1, 0)


@cython.cfunc
def _deadline(timeout: Any) -> cython.long:
    if not isinstance(timeout, numbers.Real):
        raise ArgumentTypeError(f"timeout must be seconds or None, not {timeout!r}.", "ERR_ARG")
    seconds: cython.double = float(timeout)
    if seconds != seconds:
        raise ArgumentError("timeout is NaN. Pass seconds, or None.")
    return NEVER if seconds > 1e9 else now() + int(max(seconds, 0.0) * 1e9)


install_slots(Handle, _advance, _collect)
Request.register(Handle)


def as_request(session: SessionState | None, operation: Operation, call: str) -> Request[Any]:
    """Return the `Request` of a nonblocking call."""
    return _new_handle(session, operation, call, False)  # type: ignore[return-value]


def keep(call: Any) -> Any:
    """Turn a plain call, which has started and has no `i` twin, into a request."""
    handle: Handle = call
    _note_awaited(handle)
    handle.plain = False
    return handle


def as_call(session: SessionState | None, operation: Operation, call: str) -> Call[Any]:
    """Return what a plain call, such as `recv`, gives its caller to wait for."""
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
    if plain:
        # If it dies unawaited in a cycle, `__dealloc__` needs these two whole. The extra references
        # keep the garbage collector from emptying them first, at less cost than `__del__` has.
        handle.plain = handle.unawaited = True
        Py_INCREF(operation)
        Py_INCREF(session)
    if session is not None and (not operation.finished or operation.error is not None):
        if operation.finished and operation.unretrieved is None:
            session.unretrieved[operation] = None
        operation.unretrieved = session.unretrieved
        session.engine.note_work()
    return handle
