from actormpi.api.handle cimport as_call, as_request
from actormpi.services.buffers.level cimport Level

cdef class Buffering:
    cpdef tuple _buffers(self)
