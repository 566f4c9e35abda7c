cimport cython

from actormpi.compat.objects cimport State

@cython.final
cdef class TypeMap(State):
    cdef readonly Py_ssize_t size
    cdef readonly Py_ssize_t lb
    cdef readonly Py_ssize_t extent
    cdef readonly Py_ssize_t true_lb
    cdef readonly Py_ssize_t true_ub
    cdef readonly Py_ssize_t alignment
    cdef readonly bint resized
    cdef readonly bint dense
    cdef public object dtype
    cdef public object code
    cdef public int element
    cdef public object recipe
    cdef readonly list blocks
    cdef object _layout
    cdef tuple _repeated

    cpdef object layout(self, Py_ssize_t count)
