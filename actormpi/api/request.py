"""The types of what calls return. `handle.Handle` implements both."""

from abc import abstractmethod
from collections.abc import Coroutine
from typing import Any, TypeVar

from actormpi.base.status import Status

T_co = TypeVar("T_co", covariant=True)


class Call(Coroutine[Any, Any, T_co]):
    """What a plain call such as `recv` returns. Await it or `wait` for it, once."""

    @abstractmethod
    def wait(self, timeout: float | None = None) -> T_co:
        """Block this thread, and return the result. It needs no event loop, and works in one.

        Past `timeout` seconds it raises `TimeoutError`. A `Request` then stays pending, and a
        plain call acts as if it had been cancelled.
        """


class Request(Call[T_co]):
    """An operation that is under way. Await it or `wait` for its result, as often as you like.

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
