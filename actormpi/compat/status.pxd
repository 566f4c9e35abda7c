cdef class Status:
    cdef public long source
    cdef public long tag
    cdef public int error
    cdef public Py_ssize_t count
    cdef public bint cancelled
    cdef object __weakref__

    cdef void _fill(self, long source, long tag, Py_ssize_t nbytes) noexcept

cdef int report(object status, object native) except -1
