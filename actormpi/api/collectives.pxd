from actormpi.actor.context cimport Context
from actormpi.api.messaging cimport Messaging
from actormpi.base.operation cimport Operation
from actormpi.base.ops cimport Op
from actormpi.services.collectives.collective cimport Collective
from actormpi.services.collectives.context cimport CollectiveContext

cdef class _Collectives(Messaging):
    cdef readonly Context _collective_context
    cdef public CollectiveContext _coll
