cimport cython

from actormpi.base.kernel cimport Kernel

cdef int PUT, GET, ACCUMULATE, FETCH, SWAP

@cython.final
cdef class Action:
    cdef int code
    cdef int verb
    cdef Kernel kernel
    cdef Py_ssize_t width
    cdef Py_ssize_t operands
    cdef bint fetches
    cdef bint writes
    cdef int access
    cdef int behind

@cython.final
cdef class Actions:
    cdef readonly object dtype
    cdef object policy
    cdef list table

    cdef Action of(self, int verb, int op_code, int element)
    cdef Action decode(self, Py_ssize_t code)
    cdef Action _make(self, int code)
