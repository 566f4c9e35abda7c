cimport cython

from actormpi.actor.routine cimport Routine
from actormpi.base.operation cimport Operation
from actormpi.services.windows.flush cimport TargetFlush
from actormpi.services.windows.state cimport WindowState
from actormpi.services.windows.targets cimport TargetQueue

cdef class Epoch

@cython.final
cdef class Opening(Operation):
    cdef Epoch epoch
    cdef Py_ssize_t asked
    cdef Operation awaiting

    cdef int _undo(self) except -1

@cython.final
cdef class Unwinding(Routine):
    cdef Operation closing

cdef class Epoch:
    cdef WindowState window
    cdef str call
    cdef list ranks
    cdef bint exclusive
    cdef list[TargetQueue] queues
    cdef Opening opening

    cdef Operation open(self)
    cdef Operation close(self, object error)
    cdef int begin(self) except -1
    cdef Operation next_wait(self, Opening opening)
    cdef int undo(self, Opening opening) except -1
    cdef Operation end(self)
    cpdef int leave(self) except -1
    cdef int _take_queues(self) except -1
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
