from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context, SessionState
from actormpi.actor.outbox cimport Send
from actormpi.actor.receive cimport Receive
from actormpi.api.buffers cimport Buffering
from actormpi.api.handle cimport Handle
from actormpi.actor.receive_kinds cimport Exchange, Exchanged, Probe, Streamed
from actormpi.api.message cimport Claim
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.buffers.slots cimport BufferSlot

cdef class Messaging(Buffering):
    cdef readonly long rank
    cdef readonly long size
    cdef readonly object session
    cdef readonly object _services
    cdef readonly Actor _actor
    cdef readonly SessionState _state
    cdef readonly Context _context
    cdef readonly BufferSlot _buffer_slot
    cdef public bint _freed
    cdef Receive _unused_probe
    cdef object __weakref__

    cdef int _check_usable(self) except -1
    cdef long _rank_of(self, object value, str name, bint wildcard) except? -3
    cdef long _tag_of(self, object value, bint wildcard) except? -3
    cdef Operation _send(self, int mode, object data, object dest, object tag)
    cdef int _progress_if_blocked(self, Operation send) except -1
    cdef Operation _receive(
        self, Receive receive, object source, object tag, object out, object status, bint post)
    cdef Operation _exchange(
        self, object data, object dest, object source, object sendtag, object recvtag, object out,
        object status)
    cdef Operation _probe(self, Receive probe, object source, object tag, bint post)
    cdef object _match_now(self, Receive probe)
    cdef object _probe_now(self, bint claims, object source, object tag)
