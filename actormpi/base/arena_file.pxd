cimport cython

from actormpi.base.native cimport Mapping

@cython.final
cdef class Extent:
    cdef Py_ssize_t offset
    cdef size_t address
    cdef Py_ssize_t nbytes
    cdef Mapping mapping

@cython.final
cdef class ArenaFile:
    cdef readonly int fd
    cdef list[Extent] extents
    cdef readonly Py_ssize_t end

    cdef void read_headers(self, Py_ssize_t count)
    cdef Extent find(self, size_t address, Py_ssize_t nbytes)
    cpdef size_t translate(self, size_t address, Py_ssize_t nbytes) except? 1
    cdef void _append(self, size_t address, Py_ssize_t nbytes)
