cdef Py_ssize_t read_some(int fd, size_t address, Py_ssize_t nbytes) noexcept
cdef Py_ssize_t write_some(int fd, size_t head, Py_ssize_t head_bytes, size_t body, Py_ssize_t body_bytes) noexcept
cdef object view_at(size_t address, Py_ssize_t nbytes)
