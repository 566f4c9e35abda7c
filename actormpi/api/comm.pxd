from actormpi.actor.routine cimport Routine
from actormpi.api.collectives cimport _Collectives
from actormpi.api.group cimport Group
from actormpi.base.operation cimport Operation
from actormpi.services.collectives.collective cimport Collective
from actormpi.services.communicators.topologies cimport Grid, Neighbours

cdef class Comm(_Collectives):
    cdef Operation _collective(self, int kind, object algorithm, object arguments)
    cdef object _call(self, str name, object algorithm, object arguments)

cdef class _WithNeighbours(Comm):
    cdef Neighbours _neighbours

cdef class GraphComm(_WithNeighbours):
    pass

cdef class CartComm(_WithNeighbours):
    cdef Grid _grid(self)

cpdef object new_comm(object kind, object session, object context_id, object members, object rank)
