cimport cython

from actormpi.base.frame cimport Frame
from actormpi.base.payload cimport Payload
from actormpi.transport.link cimport Link, LocalLink
from actormpi.transport.progress cimport Client, ProgressEngine

cdef long TICK_DELAY_NS

cdef class Endpoint:
    cdef readonly dict handlers

    cdef int deliver(self, Frame frame) except -1
    cdef Payload destination(self, Frame frame)
    cdef int stall(self) except -1
    cpdef int sweep(self) except -1
    cpdef int tick(self) except -1

@cython.final
cdef class Node(Client):
    cdef readonly ProgressEngine engine
    cdef public object placement
    cdef readonly set revoked
    cdef readonly list on_tick
    cdef public long exposed_windows
    cdef readonly long size
    cdef readonly object ranks
    cdef long first
    cdef readonly list[Endpoint] actors
    cdef readonly list[Link] routes
    cdef public object tracer
    cdef readonly dict handlers
    cdef readonly dict lost
    cdef dict departures
    cdef readonly long failure_generation
    cdef bint unmatched_rts
    cdef long swept

    cpdef int tell(self, long source, Link link, long dest, str topic, object value) except -1
    cdef int refuse(self, Frame frame, str fault) except -1
    cpdef int schedule_failure_sweep(self) except -1
