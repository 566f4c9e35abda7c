cdef class Status:
    cdef public long source
    cdef public long tag
    cdef public Py_ssize_t count
    cdef public Py_ssize_t nbytes
