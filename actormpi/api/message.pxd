from actormpi.actor.context cimport Context, SessionState
from actormpi.actor.inbox cimport Inbox
from actormpi.actor.receive cimport Arrival, Receive
from actormpi.base.operation cimport Operation
from actormpi.base.status cimport Status

cdef class Claim(Receive):
    pass

cdef class Message:
    cdef Receive _claim
    cdef readonly Status status

    cdef SessionState _state(self)
    cdef Operation _open(self, object out)
    cdef Operation _open_claim(self, Receive claim, object out)
