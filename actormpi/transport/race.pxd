cimport cython

from actormpi.base.native cimport now
from actormpi.transport.link cimport Transfer

@cython.final
cdef class Race:
    cdef readonly bint kernel_leads
    cdef long cost
    cdef long rival
    cdef long countdown
    cdef long tried
    cdef long free_at

    cpdef bint picks_kernel(self) noexcept
    cpdef void record(self, bint kernel, long cost)
    cdef void _judge(self)

cdef class Lap(Transfer):
    cdef Race race
    cdef Py_ssize_t nbytes
    cdef long began

    cdef Lap enter(self, Race race)
