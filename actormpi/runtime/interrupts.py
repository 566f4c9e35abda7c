"""Turn SIGINT and SIGTERM into an unwinding of the ranks, so that their `finally` blocks run.

asyncio's own handler only cancels, which a rank that computes would never notice. So the
user's code is interrupted where it stands.

Invariant: no `KeyboardInterrupt` is raised while the calling thread holds a progress engine's
lock. The signal comes again as soon as the thread has left the library.
"""

import _thread
import asyncio
import dis
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

from actormpi.base.lock import defer_signal
from actormpi.runtime.rank import Process
from actormpi.runtime.supervision import LAUNCHER

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}
_RETRY_SIGNAL = signal.SIGRTMIN + 4
_RETRY_SECONDS = 0.02
_UNWINDING = (asyncio.CancelledError, KeyboardInterrupt)
_guarded: set[Process] = set()


class Interrupts:
    """The handler of both signals, unless the program has its own. It cancels `task`."""

    def __init__(self, stop_ranks: Callable[[asyncio.Task[Any] | None], None]) -> None:
        """`stop_ranks(spared)` cancels the task of every rank but one."""
        self._stop_ranks = stop_ranks
        self._delivered = False
        self.task: asyncio.Task[Any] | None = None
        self._received: int | None = None
        self._exiting = False

    def install(self) -> None:
        _restore_ctrl_c()
        for number, default in _DEFAULTS.items():
            _replace_handler(number, default, self)

    def uninstall(self) -> None:
        if self._exiting:
            # A repeat of the signal must not cut `atexit` and the flushing of files short.
            _replace_handler(signal.SIGTERM, self, signal.SIG_IGN)
        for number, default in _DEFAULTS.items():
            _replace_handler(number, self, default)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._received is not None:
            # A scheduler signals both a rank and its launcher, which passes the signal on. So only
            # a second Ctrl-C interrupts the cleanup, and only where no launcher would kill us.
            if number == signal.SIGINT and LAUNCHER not in os.environ:
                _interrupt_outside_library(number, frame)
            return
        if defer_signal(number):
            return
        self._received = number
        # An interrupt between a call and its `await` is no mistake of the program's.
        warnings.filterwarnings("ignore", ".* was never awaited", RuntimeWarning)
        if self.task is None or self.task.done():
            raise KeyboardInterrupt
        self._interrupt_the_user(number, frame)
        self.task.get_loop().call_soon_threadsafe(self._cancel, self.task)
        # A task may begin to compute before the loop gets to that.
        signal.signal(_RETRY_SIGNAL, self._interrupt_the_user)
        # `threading.Thread` would take locks that the interrupted code may hold.
        _thread.start_new_thread(self._retry_until_delivered, (threading.get_ident(),))

    def _interrupt_the_user(self, number: int, frame: FrameType | None) -> None:
        if self.task is not None and not self._delivered and not defer_signal(number):
            running = asyncio.current_task(self.task.get_loop())
            if running is not None and _may_interrupt(frame):
                self._delivered = True
                self._stop_ranks(running)
                raise KeyboardInterrupt

    def _cancel(self, task: asyncio.Task[Any]) -> None:
        if not self._delivered:
            self._delivered = True
            self._stop_ranks(None)
            task.cancel()

    def _retry_until_delivered(self, thread: int) -> None:
        while not self._delivered:
            signal.pthread_kill(thread, _RETRY_SIGNAL)
            time.sleep(_RETRY_SECONDS)

    def ending(self, error: BaseException) -> BaseException:
        """Return the exception with which the process should go on after `error`."""
        self._delivered = True
        self._exiting = self._received == signal.SIGTERM
        if self._received is None:
            return error
        if self._exiting and isinstance(error, _UNWINDING):
            return SystemExit(128 + signal.SIGTERM)
        return KeyboardInterrupt() if isinstance(error, asyncio.CancelledError) else error


def guard_ctrl_c(process: Process) -> None:
    """While a session is open, make Python's own Ctrl-C wait until the library has been left."""

    def start() -> None:
        _guarded.add(process)
        _replace_handler(signal.SIGINT, signal.default_int_handler, _interrupt_outside_library)

    def stop() -> None:
        _guarded.discard(process)
        if not _guarded:
            _restore_ctrl_c()

    process.on_start.append(start)
    process.on_stop.append(stop)


def _restore_ctrl_c() -> None:
    _replace_handler(signal.SIGINT, _interrupt_outside_library, signal.default_int_handler)


def _interrupt_outside_library(number: int, frame: FrameType | None) -> None:
    if not defer_signal(number):
        raise KeyboardInterrupt


def _replace_handler(number: int, old: object, new: Any) -> None:
    if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is old:
        signal.signal(number, new)


def _may_interrupt(frame: FrameType | None) -> bool:
    """Return whether `frame` is the user's, or runs on their behalf and outside asyncio."""
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in ("asyncio", "uvloop"):
            return False
        # Python ignores an exception in a finalizer, so the interrupt would be lost.
        if package in ("weakref", "_weakrefset") or frame.f_code.co_name == "__del__":
            return False
        if package != "actormpi" and package not in sys.stdlib_module_names:
            return not _about_to_await(frame)
        frame = frame.f_back
    return False


def _about_to_await(frame: FrameType) -> bool:
    """Return whether a call's result is awaited next. That may be the exit of `async with`."""
    following = (opcode for opcode in frame.f_code.co_code[frame.f_lasti + 2 :: 2] if opcode)
    return next(following, None) == dis.opmap["GET_AWAITABLE"]


# multiprocessing may send a worker SIGTERM right after the fork. Both signals are therefore
# blocked until the child has the default handlers again.
_forking = threading.local()


def _before_fork() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _DEFAULTS)


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_fork_in_child() -> None:
    _restore_ctrl_c()
    for number, default in _DEFAULTS.items():
        if isinstance(signal.getsignal(number), Interrupts):
            signal.signal(number, default)
    _after_fork()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
)
