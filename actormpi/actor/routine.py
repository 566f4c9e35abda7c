"""Run an `async def` of the library eagerly, with no task and no future.

The coroutine may await only `Operation`s. It runs at once up to its first unfinished one,
and is resumed by the progress engine, never from inside a delivery.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import cython
from cython.cimports.actormpi.base.native import resume, returned
from cython.cimports.actormpi.base.operation import DONE

from actormpi.actor.context import SessionState
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload


class Routine(Operation):
    session: SessionState
    awaiting: Operation | None
    value: Any
    coroutine: Any
    borrowed: Any  # None, a payload, or a list of several.
    counted: cython.bint  # Closing the session waits for it.
    runs_user_code: cython.bint  # So the progress thread takes none of its steps.
    released: cython.bint  # The caller's arrays have been given back.

    def start(
        self, session: SessionState, coroutine: object, background: cython.bint = False
    ) -> Routine:
        """Run `coroutine`. Closing the session waits for it, unless it is `background`."""
        self.session = session
        self.coroutine = coroutine
        self.step()
        if not self.finished and not background:
            self.counted = True
            session.enlist(self)
        return self

    def borrow(self, payload: Payload) -> Payload:
        """Note a payload that a cancelled wait or an error must release."""
        if self.released:
            payload.release_now()
        elif self.borrowed is None:
            self.borrowed = payload
        elif type(self.borrowed) is Payload:
            self.borrowed = [self.borrowed, payload]
        else:
            self.borrowed.append(payload)
        return payload

    def payloads(self) -> list[Payload]:
        return [self.borrowed] if type(self.borrowed) is Payload else self.borrowed or []

    def pause(self) -> Operation:
        """Return something to await between pieces of a long computation."""
        pause = _Pause()
        self.session.engine.schedule(pause)
        return pause

    def user_thread(self) -> Operation:
        """Return what to await ahead of the user's code: only the user's threads go on."""
        self.runs_user_code = True
        return self.pause() if self.session.engine.in_background else DONE

    def step(self) -> object:
        if self.coroutine is None:
            return None
        if self.runs_user_code and self.session.engine.in_background:
            self.session.engine.defer(self)
            return None
        self.awaiting = None
        try:
            value = resume(self.coroutine)
        except BaseException as error:
            reported: cython.bint = self.counted  # By a wait, or at close.
            self.fail(error)
            if not reported and isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            return None
        if returned():
            self.value = value
            self.finish()
        else:
            awaiting: Operation = value  # type: ignore[assignment]
            self.awaiting = awaiting
            awaiting.listen(self)
        return None

    def notify(self, operation: Operation) -> cython.int:
        return self.session.engine.schedule(self)

    def fail(self, error: Any) -> cython.int:
        if not self.finished:
            self.abandon(False)  # Its sends and receives may still be under way.
        return Operation.fail(self, error)

    def finish(self) -> cython.int:
        self.coroutine = None
        if self.counted:
            self.counted = False
            self.session.discharge(self)
        return Operation.finish(self)

    def outcome(self) -> Any:
        return self.value

    def abandon(self, plain: cython.bint) -> cython.bint:
        if self.finished and self.error is None:
            return True
        self.released = True
        done: cython.bint = True
        if self.borrowed is not None:
            payload: Payload
            for payload in self.payloads():
                done &= payload.release()
        return done

    def held(self) -> cython.bint:
        return not self.abandon(False)

    def describe(self) -> str:
        return "library routine" if self.awaiting is None else self.awaiting.describe()

    def needs(self) -> Iterable[int]:
        return () if self.awaiting is None else self.awaiting.needs()


class Event(Operation):
    """Lets one coroutine sleep, again and again, until any of many operations has finished.

    It only listens, and never finishes itself.
    """

    is_set: cython.bint
    waiter: Operation | None

    def set(self) -> cython.int:
        waiter: Operation | None = self.waiter
        self.is_set, self.waiter = waiter is None, None
        return 0 if waiter is None else waiter.finish()

    def set_after(self, operation: Operation) -> Operation:
        if operation.finished:
            self.set()
        else:
            operation.listen(self)
        return operation

    def notify(self, operation: Operation) -> cython.int:
        return self.set()

    def wait(self) -> Operation:
        """Return what finishes once the event has been set since the last wait."""
        if self.is_set:
            self.is_set = False
            return DONE
        self.waiter = Operation.__new__(Operation)
        return self.waiter


@cython.cclass
class _Pause(Operation):
    @cython.cfunc
    def step(self) -> object:
        return self.finish()
