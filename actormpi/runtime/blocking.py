"""Let code without an event loop wait for the few calls that are ordinary coroutines."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

import uvloop

T = TypeVar("T")


class LoopThread(Generic[T]):
    """Runs a coroutine on a loop of its own, whether or not the caller's thread has one."""

    def __init__(self, coroutine: Coroutine[Any, Any, T], name: str) -> None:
        self.future: Future[T] = Future()
        self.future.set_running_or_notify_cancel()  # Only `cancel` may stop it.
        self._loop = uvloop.new_event_loop()
        self._task = self._loop.create_task(coroutine)
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def join(self) -> None:
        self._thread.join()

    def cancel(self) -> None:
        """Cancel the coroutine, and wait until it has unwound."""
        with suppress(RuntimeError):  # It has ended, and its loop has closed.
            self._loop.call_soon_threadsafe(self._task.cancel)
        self.join()

    def _run(self) -> None:
        async def result() -> T:
            return await self._task

        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                value = runner.run(result())
        except BaseException as error:
            self.future.set_exception(error)
        else:
            self.future.set_result(value)
