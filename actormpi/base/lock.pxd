cimport cython
from cpython.pythread cimport PyThread_type_lock

@cython.final
cdef class Lock:
    cdef size_t owner
    cdef long depth
    cdef long waiting
    cdef PyThread_type_lock _gate
    cdef bint _gate_open
    cdef int _signal
    cdef object __weakref__

    cdef int acquire(self) except -1
    cdef void release(self) noexcept
    cpdef bint is_inherited(self) noexcept
    cdef int _wait(self) except -1
