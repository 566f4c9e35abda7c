"""Give `wait` to the calls that are ordinary coroutines, such as `run_inprocess`."""

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from actormpi.api.request import Call
from actormpi.runtime.blocking import LoopThread

P = ParamSpec("P")
T = TypeVar("T")


class _Waitable(Call[T]):
    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    def wait(self, timeout: float | None = None) -> T:
        thread = LoopThread(self._coroutine, "actormpi loop")
        try:
            return thread.future.result(timeout)
        finally:
            thread.cancel()

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()


def waitable(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Call[T]]:
    @wraps(function)
    def start(*args: P.args, **kwargs: P.kwargs) -> Call[T]:
        return _Waitable(function(*args, **kwargs))

    return start
