cimport cython

from actormpi.base.frame cimport Frame
from actormpi.base.native cimport Mapping

@cython.final
cdef class Ring:
    cdef Mapping mapping
    cdef size_t control
    cdef size_t records
    cdef readonly size_t capacity
    cdef size_t position
    cdef size_t published
    cdef size_t cleared
    cdef size_t latest

    cpdef bint write(self, Frame frame) except -1
    cdef size_t _at(self, size_t position) noexcept
    cdef void _clear(self, size_t position) noexcept
    cdef size_t next_line(self) noexcept
    cdef void anticipate(self) noexcept
    cpdef bint ready(self) noexcept
    cpdef Frame peek(self)
    cpdef bint consume(self, Frame frame) noexcept
    cpdef void sleep_reader(self) noexcept
    cpdef void sleep_writer(self) noexcept
    cpdef bint reader_needs_waking(self) noexcept

cpdef Py_ssize_t footprint(Py_ssize_t capacity) noexcept
