"""The progress engine's one epoll set and its timers.

`fd` is readable while a registered descriptor is, a timer is due, or the flag is raised. So an
event loop or a sleeping thread needs to watch only that.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush

import cython
from cython.cimports.actormpi.base.native import now

from actormpi.base.events import Epoll, EventFd, TimerFd


class Timer:
    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


class Reactor:
    """Callbacks run inside `dispatch`, in whichever thread holds the engine's lock."""

    fd: cython.int  # -1 while closed.
    _epoll: Epoll
    _flag: EventFd
    _clock: TimerFd
    _raised: cython.bint
    _readers: dict[int, Callable[[], object]]
    _timers: list[tuple[int, int, Timer]]  # A heap, by time and then by age.
    _serial: cython.long

    def __init__(self) -> None:
        self._readers = {}
        self.fd = -1
        self.open()

    def open(self) -> None:
        if self.fd < 0:
            self._epoll, self._flag, self._clock = Epoll(), EventFd(), TimerFd()
            self._epoll.add(self._flag.fd)
            self._epoll.add(self._clock.fd)
            self.fd, self._raised, self._timers = self._epoll.fd, False, []

    def close(self) -> None:
        """Close the descriptors. The set is left as it is, since a forked child shares it."""
        self._epoll.close()
        self._flag.close()
        self._clock.close()
        self._readers.clear()
        self._timers.clear()
        self.fd = -1

    def is_used(self) -> bool:
        return bool(self._readers)

    def add_reader(self, fd: int, callback: Callable[..., object], *args: object) -> None:
        """Call `callback(*args)` while `fd` is readable. Remove it before closing it."""
        if fd not in self._readers:
            self._epoll.add(fd)
        self._readers[fd] = partial(callback, *args)

    def remove_reader(self, fd: int) -> None:
        if self._readers.pop(fd, None) is not None:
            self._epoll.remove(fd)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        timer = Timer(callback)
        self._serial += 1
        heappush(self._timers, (now() + int(seconds * 1e9), self._serial, timer))
        if self._timers[0][2] is timer:
            self._clock.set(self._timers[0][0])
        return timer

    def raise_flag(self) -> None:
        if not self._raised:
            self._raised = True
            self._flag.set()

    def lower_flag(self) -> None:
        if self._raised:
            self._raised = False
            self._flag.clear()

    def dispatch(self) -> cython.int:
        """Run the callbacks of readable descriptors and of due timers."""
        for fd in self._epoll.ready():
            if fd == self._clock.fd:
                self._run_timers()
            elif (callback := self._readers.get(fd)) is not None:
                callback()
        return 0

    def _run_timers(self) -> None:
        time = now()
        while self._timers and self._timers[0][0] <= time:
            if (callback := heappop(self._timers)[2].callback) is not None:
                callback()
        self._clock.set(self._timers[0][0] if self._timers else 0)
