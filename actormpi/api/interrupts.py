"""Turn the first SIGINT or SIGTERM into an unwinding of the ranks. A second has its usual effect.

asyncio's own handler only cancels, which a rank that computes would never notice. So the
user's code is interrupted where it stands, and the library's and the loop's never is.
"""

import asyncio
import os
import signal
import sys
import threading
from types import FrameType
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_UNWINDING = (asyncio.CancelledError, KeyboardInterrupt)


class Interrupts:
    """The handler of both signals, unless the program has its own. It cancels `task`."""

    def __init__(self) -> None:
        self.task: asyncio.Task[Any] | None = None
        self._received: int | None = None

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, usual in _USUAL.items():
                if signal.getsignal(number) is usual:
                    signal.signal(number, self)

    @classmethod
    def uninstall(cls) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, usual in _USUAL.items():
                if isinstance(signal.getsignal(number), cls):
                    signal.signal(number, usual)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.uninstall()
        self._received = number
        if self.task is None or self.task.done():
            raise KeyboardInterrupt
        loop = self.task.get_loop()
        if asyncio.current_task(loop) and _runs_for_the_user(frame):
            raise KeyboardInterrupt
        loop.call_soon_threadsafe(self.task.cancel)

    def ending(self, error: BaseException) -> BaseException:
        """Return the exception with which the process should go on after `error`."""
        if self._received is None:
            return error
        if self._received == signal.SIGTERM and isinstance(error, _UNWINDING):
            return SystemExit(128 + signal.SIGTERM)
        return KeyboardInterrupt() if isinstance(error, asyncio.CancelledError) else error


def _runs_for_the_user(frame: FrameType | None) -> bool:
    """Return whether `frame` is the user's, or the standard library's on the user's behalf."""
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in ("actormpi", "asyncio", "uvloop"):
            return False
        if package not in sys.stdlib_module_names:
            return True
        frame = frame.f_back
    return False


# multiprocessing ends its workers with SIGTERM.
os.register_at_fork(after_in_child=Interrupts.uninstall)
