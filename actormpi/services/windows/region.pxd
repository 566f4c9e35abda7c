cimport cython

from actormpi.services.windows.actions cimport Action

@cython.final
cdef class Region:
    cdef readonly object array
    cdef size_t control
    cdef size_t guard
    cdef size_t address
    cdef Py_ssize_t count
    cdef Py_ssize_t itemsize
    cdef int shift
    cdef size_t name

    cdef bint is_open(self) noexcept
    cdef Py_ssize_t reach(self, Action action, Py_ssize_t offset, Py_ssize_t count) noexcept
    cdef bint apply(
        self, Action action, Py_ssize_t offset, Py_ssize_t count, size_t source,
        size_t result) except -1
    cdef long holder(self, Py_ssize_t offset) noexcept
    cdef size_t _latch(self, Py_ssize_t offset) noexcept
    cdef bint _contend(self, size_t latch) noexcept
    cdef int _change(
        self, Action action, size_t target, Py_ssize_t count, size_t source,
        size_t result) except -1
    cdef int _change_strided(
        self, Action action, Py_ssize_t offset, Py_ssize_t count, size_t source,
        size_t result) except -1
