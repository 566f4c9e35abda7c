cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.base.payload cimport Payload
from actormpi.services.buffers.pool cimport OVERHEAD, Flush, Pool

@cython.final
cdef class Level:
    cdef readonly Actor actor
    cdef str owner
    cdef Level outer
    cdef set inner
    cdef readonly Pool pool
    cdef bint leaving

    cpdef Level nest(self, str owner)
    cdef Pool select(self, Payload payload)

@cython.final
cdef class Detach(Flush):
    cdef Level level
