cimport cython

from actormpi.base.operation cimport DONE, Operation
from actormpi.services.windows.flush cimport LaneFlush, flush_lanes, is_quiet
from actormpi.services.windows.lanes cimport Lane
from actormpi.services.windows.member cimport LOCKED, OPENING, SHUT, STARTED, Member
from actormpi.services.windows.signals cimport COMPLETE, POST

cdef class Epoch(Operation):
    cdef Member member
    cdef str call
    cdef list ranks
    cdef bint exclusive
    cdef list[Lane] lanes
    cdef bint live
    cdef bint reusable
    cdef Py_ssize_t asked
    cdef Operation awaiting

    cdef int open(self) except -1
    cdef Operation next_wait(self)
    cdef int withdraw(self) except -1
    cdef Operation close(self)
    cpdef int leave(self) except -1
    cdef Epoch again(self)
    cdef int _take_lanes(self) except -1
    cdef int _mark(self, int epoch) except -1
    cdef Operation _drain(self, str call)

@cython.final
cdef class Locking(Epoch):
    pass

@cython.final
cdef class Access(Epoch):
    pass

@cython.final
cdef class Exposure(Epoch):
    pass
