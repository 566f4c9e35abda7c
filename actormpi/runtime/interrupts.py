"""Turn the first SIGINT or SIGTERM into an unwinding of the ranks. A second has its usual effect.

asyncio's own handler only cancels, which a rank that computes would never notice. So the
user's code is interrupted where it stands, and the library's and the loop's never is.
"""

import asyncio
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_REMINDER = signal.SIGRTMIN + 4
_UNWINDING = (asyncio.CancelledError, KeyboardInterrupt)


class Interrupts:
    """The handler of both signals, unless the program has its own. It cancels `task`."""

    def __init__(self, stop_ranks: Callable[[asyncio.Task[Any] | None], None]) -> None:
        """`stop_ranks(spared)` cancels the task of every rank but one."""
        self._stop_ranks = stop_ranks
        self._delivered = False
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
        self._interrupt_the_user(number, frame)
        self.task.get_loop().call_soon_threadsafe(self._cancel, self.task)
        # A task may begin to compute before the loop gets to that.
        signal.signal(_REMINDER, self._interrupt_the_user)
        threading.Thread(target=self._remind, args=[threading.get_ident()], daemon=True).start()

    def _interrupt_the_user(self, _: int, frame: FrameType | None) -> None:
        if self.task is not None and not self._delivered:
            running = asyncio.current_task(self.task.get_loop())
            if running is not None and _runs_for_the_user(frame):
                self._delivered = True
                self._stop_ranks(running)
                raise KeyboardInterrupt

    def _cancel(self, task: asyncio.Task[Any]) -> None:
        if not self._delivered:
            self._delivered = True
            self._stop_ranks(None)
            task.cancel()

    def _remind(self, thread: int) -> None:
        while not self._delivered:
            signal.pthread_kill(thread, _REMINDER)
            time.sleep(0.05)

    def ending(self, error: BaseException) -> BaseException:
        """Return the exception with which the process should go on after `error`."""
        self._delivered = True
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
