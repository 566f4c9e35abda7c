from actormpi.services.buffers.slots cimport BufferSlot

cdef class Buffering:
    cdef object _flush(self, bint plain)
    cpdef tuple _buffers(self)
