from actormpi.actor.channel cimport Channel, Scope
from actormpi.actor.inbox cimport Inbox
from actormpi.actor.receive cimport Arrival, Receive, new_receive
from actormpi.api.handle cimport as_call, as_request
from actormpi.base.codec cimport check_out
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

    cdef Scope _scope(self)
    cdef Operation _open(self, object out)

cdef class Exchange(Operation):
    cdef Operation send
    cdef Operation receive

    cdef Exchange join(self, Operation send, Operation receive)
