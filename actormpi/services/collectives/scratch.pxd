from actormpi.base.payload cimport Payload

cdef Payload scratch(Py_ssize_t nbytes)
