"""Run an `async def` of the library eagerly, with no task and no future.

The coroutine may await only `Operation`s. It runs at once up to its first unfinished one,
and is resumed by the progress loop, never from inside a delivery.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import cython
from cython.cimports.actormpi.base.native import resume, returned

from actormpi.actor.context import SessionState
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload


class Routine(Operation):
    session: SessionState
    awaiting: Operation | None
    value: Any
    coroutine: Any
    borrowed: Any  # None, a payload, or a list of several.
    counted: cython.bint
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
            payload.release()
        elif self.borrowed is None:
            self.borrowed = payload
        elif type(self.borrowed) is Payload:
            self.borrowed = [self.borrowed, payload]
        else:
            self.borrowed.append(payload)
        return payload

    def pause(self) -> Operation:
        """Return something to await between pieces of a long computation."""
        pause = _Pause()
        self.session.node.schedule(pause)
        return pause

    def step(self) -> object:
        if self.finished:
            return None
        self.awaiting = None
        try:
            value = resume(self.coroutine)
        except BaseException as error:
            self.fail(error)
            if isinstance(error, KeyboardInterrupt | SystemExit):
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
        return self.session.node.schedule(self)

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
            for payload in [self.borrowed] if type(self.borrowed) is Payload else self.borrowed:
                done &= payload.release()
        return done

    def held(self) -> cython.bint:
        return not self.abandon(False)

    def describe(self) -> str:
        return "library routine" if self.awaiting is None else self.awaiting.describe()

    def needs(self) -> Iterable[int]:
        return () if self.awaiting is None else self.awaiting.needs()


@cython.cclass
class _Pause(Operation):
    @cython.cfunc
    def step(self) -> object:
        return self.finish()
