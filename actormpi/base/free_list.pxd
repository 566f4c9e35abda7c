cimport cython

@cython.final
cdef class FreeList:
    cdef list by_size
    cdef dict starts
    cdef dict ends

    cpdef Py_ssize_t largest(self) except -1
    cpdef Py_ssize_t take(self, Py_ssize_t size) except -1
    cpdef void give_back(self, Py_ssize_t start, Py_ssize_t size)
    cdef void _add(self, Py_ssize_t start, Py_ssize_t end)
    cdef void _remove(self, Py_ssize_t start, Py_ssize_t end)
