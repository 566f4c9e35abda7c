cimport cython

@cython.final
cdef class PathTuner:
    cdef readonly bint cma_leads
    cdef long cost
    cdef long rival
    cdef long countdown
    cdef long tried
    cdef long last_arrival

    cpdef bint picks_cma(self) noexcept
    cpdef void record(self, bint cma, Py_ssize_t nbytes, long began, long ended)
    cdef void _end_trial(self)
