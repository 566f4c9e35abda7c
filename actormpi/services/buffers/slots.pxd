cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.routine cimport Routine
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.buffers.pool cimport Drained, Pool

@cython.final
cdef class BufferSlot:
    cdef readonly Actor actor
    cdef str owner
    cdef BufferSlot outer
    cdef set inner
    cdef readonly Pool pool
    cdef bint leaving

    cpdef BufferSlot inner_slot(self, str owner)
    cdef Pool select(self, Payload payload)
    cdef Operation flush(self)
    cdef Operation detach(self)
    cdef Operation retire(self)
    cdef Operation _start(self, object coroutine, bint detaches, bint cancellable)
    cdef int vacate(self) except -1
    cdef Pool _attached(self, str call)

@cython.final
cdef class Flush(Routine):
    cdef BufferSlot home
    cdef bint detaches
    cdef bint cancellable
