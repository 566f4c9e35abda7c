cimport cython
cimport numpy as cnp

@cython.final
cdef class Kernel:
    cdef readonly object dtype
    cdef readonly Py_ssize_t itemsize
    cdef readonly bint standard
    cdef readonly bint exact
    cdef readonly bint portable
    cdef object _function
    cdef int _keeps
    cdef size_t _misalignment
    cdef cnp.PyUFuncGenericFunction _loop
    cdef void* _loop_data

    cdef void _find_loop(self, object function)
    @cython.locals(length=cnp.npy_intp)
    cpdef int apply(self, size_t a, size_t b, size_t out, Py_ssize_t count) except -1
    cpdef object combine(self, object a, object b, object out)
    cdef object _view(self, size_t address, Py_ssize_t count)
    cdef bint _is_flat(self, object array)
