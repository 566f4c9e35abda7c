cimport cython

from actormpi.base.payload cimport Payload
from actormpi.compat.memory cimport buffer

cdef class Pickle:
    cdef readonly object _dumps
    cdef object _loads
    cdef object _protocol
    cdef Py_ssize_t _threshold

cpdef object pack(object value, bint borrow)
cpdef object unpack(object body)
