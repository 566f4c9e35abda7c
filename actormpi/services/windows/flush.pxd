cimport cython

from actormpi.base.operation cimport Operation
from actormpi.services.windows.targets cimport TargetQueue, RmaOp
from actormpi.services.windows.records cimport Batch

@cython.final
cdef class TargetFlush(Operation):
    cdef str call
    cdef list[TargetQueue] lanes
    cdef list[Operation] entries
    cdef Py_ssize_t missing
    cdef object then

    cdef int _conclude(self) except -1

cdef bint is_quiet(list lanes) except -1
cdef TargetFlush flush_lanes(list lanes, str call, bint local, object then)
