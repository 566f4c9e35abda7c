from actormpi.base.native cimport blank_bytes, bytes_address
from actormpi.base.payload cimport Payload, of_bytes, of_memory

cdef Payload scratch(Py_ssize_t nbytes)
