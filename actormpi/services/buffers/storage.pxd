cimport cython

from actormpi.base.payload cimport Payload

@cython.final
cdef class Storage:
    cdef readonly object memory
    cdef readonly size_t address
    cdef readonly Py_ssize_t size
    cdef public Py_ssize_t charged
    cdef readonly list holes
    cdef dict starts
    cdef dict ends

    cpdef list take(self, Py_ssize_t nbytes)
    cpdef int give_back(self, list extents) except -1
    cdef Payload payload(self, list extents)
    cdef int _add_hole(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef int _remove_hole(self, Py_ssize_t start, Py_ssize_t end) except -1
