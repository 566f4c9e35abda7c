from actormpi.actor.channel cimport Channel
from actormpi.api.handle cimport as_call, as_request
from actormpi.api.messaging cimport Messaging
from actormpi.base.operation cimport Operation
from actormpi.base.ops cimport Op, as_reduction
from actormpi.services.collectives.collective cimport Collective, begin
from actormpi.services.collectives.team cimport Team

cdef class Collectives(Messaging):
    cdef readonly Channel _collective_channel
    cdef public Team _team
