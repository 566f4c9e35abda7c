from actormpi.api.comm cimport Comm
from actormpi.services.collectives.collective cimport Collective

cdef class Neighbourhood(Comm):
    cdef readonly tuple sources
    cdef readonly tuple destinations
    cdef long _swap
    cdef list _targets
    cdef list _origins

    cdef object _connect(self, object sources, object destinations, long swap)

cdef class GraphComm(Neighbourhood):
    pass

cdef class CartComm(Neighbourhood):
    cdef readonly tuple dims
    cdef readonly tuple periods
    cdef readonly tuple coords

    cdef bint _holds(self, long axis, object coord) except -1
    cdef object _along(self, long axis, object by)
    cdef object _arrange(self, object dims, object periods)
