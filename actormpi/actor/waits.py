"""Operations that wait for several others. Giving one up leaves those as they are."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

import cython

from actormpi.base.errors import ArgumentError, MPIError
from actormpi.base.operation import Operation


class Wait(Operation):
    """Finishes when all of its operations have, or the first; or when one fails."""

    operations: list[Operation]
    missing: cython.Py_ssize_t

    def begin(self, operations: list[Operation], every: cython.bint) -> cython.int:
        self.operations = operations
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


class WaitAll(Wait):
    def outcome(self) -> Any:
        for operation in self.operations:
            if operation.error is not None:
                self.raise_failures()
        return [operation.outcome() for operation in self.operations]


class WaitAny(Wait):
    def outcome(self) -> Any:
        index: cython.Py_ssize_t
        for index in range(len(self.operations)):
            if self.operations[index].finished:
                return index, self.operations[index].collect()
        raise ArgumentError("waitany() needs at least one request.", "ERR_REQUEST")


class WaitSome(Wait):
    def outcome(self) -> Any:
        for operation in self.operations:
            if operation.error is not None:
                self.raise_failures()
        return [(at, op.outcome()) for at, op in enumerate(self.operations) if op.finished]
