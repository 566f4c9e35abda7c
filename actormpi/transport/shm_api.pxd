# What shm.py uses of libc.
cdef extern from "<sys/socket.h>":
    enum: MSG_NOSIGNAL
    ssize_t send(int, const void *, size_t, int)
    ssize_t recv(int, void *, size_t, int)
