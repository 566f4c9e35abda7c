from actormpi.actor.routine cimport Routine
from actormpi.api.collectives cimport Collectives
from actormpi.api.group cimport Group
from actormpi.base.operation cimport Operation
from actormpi.services.collectives.collective cimport Collective

cdef class Comm(Collectives):
    cdef Operation _collective(self, int kind, object algorithm, object arguments)
    cdef object _call(self, str name, object algorithm, object arguments)

cpdef object new_comm(object kind, object session, object context_id, object members, object rank)
