"""End a forked process without taking its interpreter apart, where nothing could tell.

Freeing every module writes to, and so copies, each page that is shared with the keeper. For a
short job that takes longer than all the rest. Threads and `atexit` functions are always
waited for; only the freeing is skipped, and only if no object has anything left to do.
"""

import asyncio
import atexit
import ctypes
import gc
import inspect
import socket
import sys
import threading
from importlib.machinery import ExtensionFileLoader
from itertools import takewhile
from types import CoroutineType
from typing import Any

# A job leaves these behind. The kernel closes their descriptors just as well.
_CONNECTIONS = {asyncio.StreamReaderProtocol, asyncio.StreamWriter, socket.socket}


class Inheritance:
    """What a process has from the keeper, before its program runs."""

    def __init__(self) -> None:
        self._last_module = next(reversed(sys.modules))

    def leave(self) -> None:
        """Exit with status 0, or return so that the interpreter shuts down as usual."""
        # The first two steps of a shutdown, as `multiprocessing` takes them. Neither runs twice.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        if not self._has_last_words():
            sys.stdout.flush()
            sys.stderr.flush()
            ctypes.CDLL(None).exit(0)  # Unlike `os._exit`, it flushes C's own streams.

    def _has_last_words(self) -> bool:
        """Say whether freeing everything might do something, such as flush a file."""
        if (sys.stdout, sys.stderr) != (sys.__stdout__, sys.__stderr__):
            return True
        if sys.stdout.closed or sys.stderr.closed or threading.active_count() > 1:
            return True
        # What an extension's objects do when they are freed cannot be seen from here.
        added = takewhile(self._last_module.__ne__, reversed(sys.modules))
        foreign = [sys.modules[name] for name in added if not name.startswith("numpy.")]
        loaders = [inspect.getattr_static(module, "__loader__", None) for module in foreign]
        if any(isinstance(loader, ExtensionFileLoader) for loader in loaders):
            return True
        # The keeper's objects are frozen, and not listed. If this one is too, so may others be.
        objects = gc.get_objects()
        kinds = set(map(type, objects))
        finalized = {kind for kind in kinds - _CONNECTIONS if hasattr(kind, "__del__")}
        busy = (not _is_spent(value) for value in objects if type(value) in finalized)
        return Inheritance not in kinds or any(busy)


def _is_spent(value: Any) -> bool:
    """Say whether this is a coroutine or a future that has nothing left to warn of."""
    if type(value) is CoroutineType:
        return value.cr_frame is None
    future = type(value) in (asyncio.Future, asyncio.Task)
    return future and value.done() and not value._log_traceback
