cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.buffers.pool cimport Flush, Pool

@cython.final
cdef class BufferSlot:
    cdef readonly Actor actor
    cdef str owner
    cdef BufferSlot outer
    cdef set inner
    cdef readonly Pool pool
    cdef bint leaving

    cpdef BufferSlot nest(self, str owner)
    cdef Pool select(self, Payload payload)
    cdef Operation flush(self)
    cdef Operation detach(self)
    cdef Operation retire(self)
    cdef int vacate(self) except -1
    cdef Pool _attached(self, str call)

cdef class Retirement(Flush):
    cdef BufferSlot level

@cython.final
cdef class Detach(Retirement):
    pass
