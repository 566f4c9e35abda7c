"""`MPI.Grequest`: a request that the program itself completes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from actormpi.api.handle import as_request as as_handle
from actormpi.base.operation import Operation
from actormpi.compat.attributes import call_back
from actormpi.compat.comm import COMM_SELF
from actormpi.compat.objects import wrap
from actormpi.compat.request import Request, pending

Callback = Callable[..., None] | None


class _Generalized(Operation):
    value: Any = None

    def outcome(self) -> Any:
        return self.value

    def describe(self) -> str:
        return "generalized request"


class Grequest(Request):
    @classmethod
    def Start(
        cls,
        query_fn: Callback = None,
        free_fn: Callback = None,
        cancel_fn: Callback = None,
        args: Sequence[Any] | None = None,
        kwargs: dict[str, Any] | None = None,
    ) -> Self:
        def call(function: Callback, *first: Any) -> None:
            if function is not None:
                call_back(function, *first, *(args or ()), **(kwargs or {}))

        def collect(value: Any) -> Any:
            call(free_fn)
            return value

        operation, session = _Generalized(), COMM_SELF.actormpi._state
        state = pending(as_handle(session, operation, "Wait"), collect)
        state.query = lambda status: call(query_fn, status)
        state.on_cancel = lambda: call(cancel_fn, operation.finished)
        return wrap(cls, state)

    def Complete(self) -> None:
        self.complete()

    def complete(self, obj: Any = None) -> None:
        """Complete the request, and have a lower-case wait return `obj`."""
        handle = self._live().handle
        with handle.session.lock:
            handle.operation.value = obj
            handle.operation.finish()
