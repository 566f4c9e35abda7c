cimport cython

from actormpi.actor.context cimport Context
from actormpi.transport.link cimport Link

@cython.final
cdef class Directory:
    cdef Context context
    cdef readonly object table
    cdef size_t rows
    cdef dict controls
    cdef readonly bint shared

    cdef Py_ssize_t count_of(self, long rank) noexcept
    cdef Link link_to(self, long rank)
    cdef size_t control_of(self, long rank) except? 1
    cpdef object array_of(self, long rank, object dtype)
