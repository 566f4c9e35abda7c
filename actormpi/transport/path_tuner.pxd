cimport cython

from actormpi.transport.link cimport Transfer

@cython.final
cdef class PathTuner:
    cdef readonly bint kernel_leads
    cdef long cost
    cdef long rival
    cdef long countdown
    cdef long tried
    cdef long free_at

    cpdef bint picks_kernel(self) noexcept
    cpdef void record(self, bint kernel, long cost)
    cdef void _judge(self)

cdef class TimedTransfer(Transfer):
    cdef PathTuner tuner
    cdef Py_ssize_t nbytes
    cdef long began

    cdef TimedTransfer enter(self, PathTuner tuner)
