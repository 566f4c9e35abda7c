from actormpi.base.frame cimport Frame
from actormpi.transport.link cimport Link, LocalLink
from actormpi.transport.progress cimport Progress

cdef long TICK_DELAY_NS

cdef class Endpoint:
    cdef readonly dict handlers

    cdef int deliver(self, Frame frame) except -1
    cdef int stall(self) except -1
    cpdef int sweep(self) except -1
    cpdef int tick(self) except -1

cdef class Node(Progress):
    cdef readonly long size
    cdef readonly object ranks
    cdef long first
    cdef readonly list[Endpoint] actors
    cdef readonly list[Link] routes
    cdef public object hosts
    cdef public object processes
    cdef public object oversubscribed_hosts
    cdef public object tracer
    cdef readonly dict handlers
    cdef readonly dict lost
    cdef dict departures
    cdef readonly long failure_generation
    cdef bint offered
    cdef long swept
    cdef public long open_sessions

    cpdef int tell(self, long source, Link link, long dest, str topic, object value) except -1
    cdef int refuse(self, Frame frame, str fault) except -1
    cpdef int schedule_failure_sweep(self) except -1
