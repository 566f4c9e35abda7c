from actormpi.actor.inbox cimport Inbox
from actormpi.actor.receive cimport Arrival, Receive
from actormpi.base.operation cimport Operation
from actormpi.base.status cimport Status

cpdef Operation null_receive(object out, object status)

cdef class Probe(Receive):
    pass

cdef class Streamed(Receive):
    pass

cdef class Exchanged(Receive):
    cdef Operation send

    cdef int start(self, Inbox inbox, Operation send) except -1

cdef class Exchange(Operation):
    cdef Operation send
    cdef Operation receive

    cdef Exchange join(self, Operation send, Operation receive)
