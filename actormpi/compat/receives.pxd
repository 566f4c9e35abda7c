cimport cython

from actormpi.actor.inbox cimport Inbox
from actormpi.actor.receive cimport Arrival, Receive
from actormpi.api.message cimport Message as NativeMessage
from actormpi.base.frame cimport Frame
from actormpi.base.payload cimport Payload
from actormpi.compat.objects cimport Object
from actormpi.compat.request cimport Pending
from actormpi.compat.specs cimport Span

@cython.final
cdef class BufferReceive(Receive):
    cdef Span span
    cdef bint staged

cdef class Message(Object):
    cdef Pending _start(self, object buf)

cdef BufferReceive receive_into(object buf)
cdef Message as_message(object native, object status)
