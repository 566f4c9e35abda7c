cimport cython

from actormpi.services.windows.actions cimport Action, Actions
from actormpi.services.windows.region cimport Region

@cython.final
cdef class Staging:
    cdef Region region
    cdef Actions actions
    cdef size_t ring
    cdef size_t fences

    cdef int drain(self) except -1
    cdef int end_epoch(self) except -1

@cython.final
cdef class Stager:
    cdef Staging own
    cdef size_t ring
    cdef size_t staged
    cdef size_t applied

    cdef bint stage(
        self, Action action, Py_ssize_t offset, Py_ssize_t count, size_t source) noexcept
    cdef bint may_bypass(self) noexcept
