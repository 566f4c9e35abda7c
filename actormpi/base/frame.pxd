cimport cython

from actormpi.base.operation cimport Operation

cdef int EAGER, DATA, EAGER_FIRST, RTS, RTS_SYNC, CTS, CREDIT, WITHDRAW, WITHDRAWN, CONTROL
cdef Py_ssize_t META_LIMIT

@cython.final
cdef class Frame:
    cdef public int kind
    cdef public int form
    cdef public long source
    cdef public long dest
    cdef public size_t context_id
    cdef public long tag
    cdef public unsigned int signature
    cdef public unsigned int ticket
    cdef public Py_ssize_t nbytes
    cdef public bytes meta
    cdef public size_t body
    cdef readonly size_t serial
    cdef object keep
    cdef Operation waiting

    cpdef Py_ssize_t body_size(self) noexcept
    cpdef Py_ssize_t head_size(self) noexcept
    cpdef Py_ssize_t size(self) noexcept
    cpdef void write_head(self, size_t address) noexcept
    cpdef void write(self, size_t address) noexcept
    cdef int own_body(self) except -1

cpdef Frame new_frame(int kind, long source, long dest)
cpdef Frame read_frame(size_t address, Py_ssize_t limit)
cdef Frame parse_frame(size_t address, Py_ssize_t limit)
