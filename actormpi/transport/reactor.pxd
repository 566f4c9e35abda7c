cimport cython

from actormpi.base.events cimport Epoll, EventFd, TimerFd

@cython.final
cdef class Reactor:
    cdef readonly int fd
    cdef Epoll _epoll
    cdef EventFd _flag
    cdef TimerFd _clock
    cdef bint _raised
    cdef dict _readers
    cdef list _timers
    cdef long _serial

    cdef void raise_flag(self) noexcept
    cdef void lower_flag(self) noexcept
    cdef int dispatch(self) except -1
