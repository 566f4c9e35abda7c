cimport cython

from actormpi.actor.receive cimport Receive
from actormpi.base.native cimport fence
from actormpi.base.operation cimport DONE, Operation
from actormpi.base.payload cimport Payload, of_bytes
from actormpi.services.windows.completion cimport Completion, flush_lanes, is_quiet
from actormpi.services.windows.lanes cimport Lane
from actormpi.services.windows.member cimport LOCKED, OPENING, SHUT, STARTED, Member

cdef class Epoch(Completion):
    cdef Member member
    cdef list ranks
    cdef list[Lane] lanes
    cdef bint exclusive
    cdef bint live

    cdef int open(self) except -1
    cdef Operation close(self)
    cpdef int leave(self) except -1
    cdef Epoch again(self)
    cdef int withdraw(self) except -1
    cdef int _take_lanes(self) except -1
    cdef int _mark(self, int epoch) except -1
    cdef Operation _drain(self, str call)
    cdef int _signal(self, long tag) except -1
    cdef Operation _expect(self, long rank, long tag)

@cython.final
cdef class Locking(Epoch):
    cdef Py_ssize_t asked
    cdef Operation awaiting

@cython.final
cdef class Access(Epoch):
    pass

@cython.final
cdef class Exposure(Epoch):
    pass
