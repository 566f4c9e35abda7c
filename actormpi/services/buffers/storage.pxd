cimport cython

from actormpi.base.free_list cimport FreeList
from actormpi.base.payload cimport Payload

@cython.final
cdef class Storage:
    cdef readonly object memory
    cdef readonly size_t address
    cdef readonly Py_ssize_t size
    cdef public Py_ssize_t charged
    cdef readonly FreeList free

    cpdef list take(self, Py_ssize_t nbytes)
    cpdef int give_back(self, list extents) except -1
    cdef Payload payload(self, list extents)
