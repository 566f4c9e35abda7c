from actormpi.actor.context cimport Context, SessionState
from actormpi.actor.inbox cimport Inbox
from actormpi.actor.receive cimport Arrival, Receive
from actormpi.base.operation cimport Operation
from actormpi.base.status cimport Status

cpdef Operation null_receive(object out, object status)

cdef class Probe(Receive):
    pass

cdef class Claim(Receive):
    pass

cdef class Streamed(Receive):
    pass

cdef class Message:
    cdef Receive _claim
    cdef readonly Status status

    cdef SessionState _state(self)
    cdef Operation _open(self, object out)
    cdef Operation _open_claim(self, Receive claim, object out)

cdef class Exchanged(Receive):
    cdef Operation send

    cdef int start(self, Inbox inbox, Operation send) except -1

cdef class Exchange(Operation):
    cdef Operation send
    cdef Operation receive

    cdef Exchange join(self, Operation send, Operation receive)
