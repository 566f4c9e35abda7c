cimport cython

from actormpi.actor.channel cimport Channel
from actormpi.actor.inbox cimport Inbox
from actormpi.actor.node cimport Endpoint, Node
from actormpi.actor.outbox cimport Accounts, Outbox
from actormpi.actor.receive cimport Receive
from actormpi.base.frame cimport DATA, STRICT_OFFER, WITHDRAW, Frame
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload

@cython.final
cdef class Actor(Endpoint):
    cdef readonly Node node
    cdef readonly long rank
    cdef readonly object settings
    cdef readonly Inbox inbox
    cdef readonly Outbox outbox
    cdef readonly dict scopes
    cdef readonly dict services
    cdef readonly list on_sweep
    cdef readonly list on_tick
    cdef long opened
    cdef long contexts

    cpdef Operation send(
        self, Channel channel, long dest, long tag, Payload payload, bint synchronous=*,
        unsigned int signature=*)
    cpdef Receive post(self, Receive receive)
