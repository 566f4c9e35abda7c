cimport cython

cdef Py_ssize_t TAG_BYTES

@cython.final
cdef class Cipher:
    cdef bytes key
    cdef object encrypt
    cdef object decrypt
    cdef bytearray nonce
    cdef size_t count
    cdef public Py_ssize_t bytes_left

    cpdef int seal(self, object lengths, object text, object sealed) except -1
    cpdef int open(self, object lengths, object sealed, object text) except -1
    cdef int _use(self, bytes key) except -1
    cdef int _advance(self, Py_ssize_t nbytes) except -1
