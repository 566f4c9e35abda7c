cimport cython

from actormpi.services.collectives.collective cimport Collective

cdef class Neighbours:
    cdef readonly tuple sources
    cdef readonly tuple destinations
    cdef bint swaps
    cdef list targets
    cdef list origins

    cdef object allgather(self, Collective collective, object data, object out)
    cdef object alltoall(self, Collective collective, object items, object out)

@cython.final
cdef class Grid(Neighbours):
    cdef readonly tuple dims
    cdef readonly tuple periods
    cdef readonly tuple coords

    cpdef bint holds(self, long axis, object coord) except -1
    cpdef tuple coords_of(self, object rank)
    cpdef object rank_of(self, object coords)
    cpdef object along(self, long axis, object by)
