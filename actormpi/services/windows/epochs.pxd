cimport cython

from actormpi.base.operation cimport Operation
from actormpi.services.windows.flush cimport TargetFlush
from actormpi.services.windows.targets cimport TargetQueue
from actormpi.services.windows.state cimport WindowState

cdef class Epoch(Operation):
    cdef WindowState member
    cdef str call
    cdef list ranks
    cdef bint exclusive
    cdef list[TargetQueue] lanes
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
