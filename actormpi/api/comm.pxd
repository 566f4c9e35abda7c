from actormpi.actor.routine cimport Routine
from actormpi.api.collectives cimport Collectives
from actormpi.api.group cimport Group, group_of, integer, members_of
from actormpi.api.handle cimport as_call, as_request
from actormpi.base.operation cimport Operation
from actormpi.services.collectives.collective cimport Collective, begin

cdef class Comm(Collectives):
    cdef Operation _collective(self, int kind, object algorithm, object arguments)
    cdef object _call(self, str name, object algorithm, object arguments)

cpdef object new_comm(object kind, object session, object context, object members, object rank)
