"""The kernel's descriptors for waiting: epoll, eventfd and timerfd.

Python's own wrappers let go of the GIL in every call. Beside a thread that computes, getting it
back takes a whole switch interval, so calls that cannot block keep it here.
"""

from __future__ import annotations

import os

import cython
from cython.cimports.actormpi.base import events_api as api
from cython.cimports.libc import errno
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.posix import unistd
from cython.cimports.posix.time import CLOCK_MONOTONIC, itimerspec


class Descriptor:
    """Owns a file descriptor, and closes it with the last reference."""

    fd: cython.int  # -1 once closed.

    def __cinit__(self) -> None:
        self.fd = -1

    def _adopt(self, fd: cython.int) -> cython.int:
        self.fd = fd
        return _check(fd)

    def close(self) -> None:
        if self.fd >= 0:
            unistd.close(self.fd)
        self.fd = -1

    def __dealloc__(self) -> None:
        Descriptor.close(self)


class EventFd(Descriptor):
    """Readable from `set` until `clear`."""

    def __init__(self) -> None:
        self._adopt(api.eventfd(0, api.EFD_CLOEXEC | api.EFD_NONBLOCK))

    def set(self) -> None:
        api.eventfd_write(self.fd, 1)

    def clear(self) -> None:
        count: uint64_t = 0
        api.eventfd_read(self.fd, cython.address(count))


class TimerFd(Descriptor):
    def __init__(self) -> None:
        self._adopt(api.timerfd_create(CLOCK_MONOTONIC, api.TFD_CLOEXEC | api.TFD_NONBLOCK))

    def set(self, time: cython.long) -> None:
        """Be readable from this time on, as `native.now` counts it, and with 0 never."""
        when = cython.declare(itimerspec)
        when.it_interval.tv_sec = when.it_interval.tv_nsec = 0
        when.it_value.tv_sec, when.it_value.tv_nsec = time // 1_000_000_000, time % 1_000_000_000
        api.timerfd_settime(self.fd, api.TFD_TIMER_ABSTIME, cython.address(when), cython.NULL)


class Epoll(Descriptor):
    """A level-triggered set of descriptors, which is itself readable while one of them is."""

    def __init__(self) -> None:
        self._adopt(api.epoll_create1(api.EPOLL_CLOEXEC))

    def add(self, fd: cython.int) -> cython.int:
        event = cython.declare(api.epoll_event)
        event.events, event.data.fd = api.EPOLLIN, fd
        return _check(api.epoll_ctl(self.fd, api.EPOLL_CTL_ADD, fd, cython.address(event)))

    def remove(self, fd: cython.int) -> None:
        api.epoll_ctl(self.fd, api.EPOLL_CTL_DEL, fd, cython.NULL)

    def select(self, fd: cython.int, reading: cython.bint, writing: cython.bint) -> cython.int:
        """Say when `fd` counts as ready, whether it is in the set or not. Never: it leaves."""
        event = cython.declare(api.epoll_event)
        event.events, event.data.fd = api.EPOLLIN * reading | api.EPOLLOUT * writing, fd
        if not event.events:
            self.remove(fd)
        elif api.epoll_ctl(self.fd, api.EPOLL_CTL_MOD, fd, cython.address(event)) < 0:
            _check(api.epoll_ctl(self.fd, api.EPOLL_CTL_ADD, fd, cython.address(event)))
        return 0

    def next_ready(self) -> cython.int:
        """Return one ready descriptor, or -1, without waiting. Several take turns."""
        event = cython.declare(api.epoll_event)
        return event.data.fd if api.epoll_wait(self.fd, cython.address(event), 1, 0) > 0 else -1

    def ready(self) -> list[int]:
        """Return readable descriptors, without waiting. Where there are many, they take turns."""
        events = cython.declare(api.epoll_event[256])
        count: cython.int = api.epoll_wait(self.fd, events, 256, 0)
        return [events[index].data.fd for index in range(count)]


def wait_readable(first: cython.int, second: cython.int, timeout_ns: cython.long) -> cython.bint:
    """Sleep until a descriptor is readable or a signal comes. Say whether `first` is readable.

    A negative descriptor is ignored, and a negative timeout never ends.
    """
    fds = cython.declare(api.pollfd[2])
    fds[0].fd, fds[1].fd = first, second
    fds[0].events = fds[1].events = api.POLLIN
    milliseconds: cython.int = -1 if timeout_ns < 0 else (timeout_ns + 999_999) // 1_000_000
    return api.poll(fds, 2, milliseconds) > 0 and fds[0].revents != 0


@cython.cfunc
def _check(result: cython.int) -> cython.int:
    if result < 0:
        raise OSError(errno.errno, os.strerror(errno.errno))
    return 0
