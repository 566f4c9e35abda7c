cimport cython

cdef class Descriptor:
    cdef readonly int fd

    cdef int _adopt(self, int fd) except -1
    cpdef void close(self) noexcept

@cython.final
cdef class EventFd(Descriptor):
    cdef void set(self) noexcept nogil
    cdef void clear(self) noexcept nogil

@cython.final
cdef class TimerFd(Descriptor):
    cdef void set(self, long time) noexcept

@cython.final
cdef class Epoll(Descriptor):
    cdef int add(self, int fd) except -1
    cdef void remove(self, int fd) noexcept
    cpdef int select(self, int fd, bint reading, bint writing) except -1
    cdef list ready(self)
    cdef int next_ready(self) noexcept

cdef bint wait_readable(int first, int second, long timeout_ns) noexcept nogil
