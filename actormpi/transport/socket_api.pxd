# What socket_io.py uses of libc.
from posix.uio cimport iovec

cdef extern from "<sys/socket.h>" nogil:
    enum: MSG_NOSIGNAL
    struct msghdr:
        iovec *msg_iov
        size_t msg_iovlen
    Py_ssize_t recv(int, void *, size_t, int)
    Py_ssize_t send(int, void *, size_t, int)
    Py_ssize_t sendmsg(int, msghdr *, int)
