from actormpi.services.buffers.level cimport BufferSlot

cdef class Buffering:
    cpdef tuple _buffers(self)
