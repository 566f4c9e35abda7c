"""The type of what a nonblocking call returns. `handle.Handle` implements it."""

from abc import abstractmethod
from collections.abc import Coroutine
from typing import Any, TypeVar

from actormpi.base.status import Status

T_co = TypeVar("T_co", covariant=True)


class Request(Coroutine[Any, Any, T_co]):
    """An operation that is under way. Await it for its result, as often as you like.

    It is a coroutine object, so `create_task`, `gather` and `wait_for` take it. If it is
    dropped, the operation still completes, and its error is raised at close.
    """

    @abstractmethod
    def done(self) -> bool:
        """Advance this rank's communication a little, and say whether the operation is over."""

    @abstractmethod
    def result(self) -> T_co:
        """Return the result of a finished operation, or raise its error."""

    @abstractmethod
    def cancel(self) -> bool:
        """Withdraw an unmatched receive, or ask to withdraw an unmatched send.

        False means that it is too late. After True, awaiting raises `CancelledError`,
        unless a send was matched before the withdrawal reached its receiver.
        """

    @abstractmethod
    def cancelled(self) -> bool:
        """Say whether the operation has been withdrawn."""

    @property
    @abstractmethod
    def status(self) -> Status:
        """The source, tag and size of a receive's message, once it has been matched."""
