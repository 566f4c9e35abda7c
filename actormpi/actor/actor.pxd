cimport cython

from actormpi.actor.context cimport Context
from actormpi.actor.inbox cimport Inbox
from actormpi.actor.node cimport Endpoint, Node
from actormpi.actor.outbox cimport Accounts, Outbox
from actormpi.actor.receive cimport Receive
from actormpi.base.frame cimport Frame
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.transport.progress cimport ProgressEngine

@cython.final
cdef class Actor(Endpoint):
    cdef readonly Node node
    cdef readonly ProgressEngine engine
    cdef readonly long rank
    cdef readonly object settings
    cdef readonly Inbox inbox
    cdef readonly Outbox outbox
    cdef readonly dict sessions
    cdef readonly list on_sweep
    cdef readonly list on_tick
    cdef long opened
    cdef long context_count

    cpdef Operation send(
        self, Context context, long dest, long tag, Payload payload, bint synchronous=*,
        unsigned int signature=*)
    cpdef Receive post(self, Receive receive)
