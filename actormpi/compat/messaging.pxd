cimport cython

from actormpi.actor.receive cimport Receive
from actormpi.api.handle cimport Handle
from actormpi.api.messaging cimport Messaging as NativeComm
from actormpi.actor.receive_kinds cimport Exchange
from actormpi.base.operation cimport Operation
from actormpi.compat.objects cimport Object, State
from actormpi.compat.receives cimport BufferReceive
from actormpi.compat.request cimport Pending, Request
from actormpi.compat.specs cimport Span

@cython.final
cdef class CommState(State):
    cdef public NativeComm native
    cdef public object topology
    cdef public long acknowledged

cdef class Messaging(Object):
    cdef NativeComm _native(self)
    cdef Pending _send(self, str call, int mode, object data, object dest, object tag, bint blocks)
    cdef Pending _receive(self, str call, object buf, object source, object tag, bint blocks)
    cdef Pending _exchange(
        self, str call, object data, object dest, object sendtag, object buf, object source,
        object recvtag)
    cdef Pending _pending(self, str call, Operation operation, object then, bint blocks)
    cdef object _probe(self, object probe, object source, object tag, bint blocks)
    cdef object _persistent(self, str call, object buf, object peer, object tag)
