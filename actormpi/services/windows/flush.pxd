cimport cython

from actormpi.base.native cimport fence
from actormpi.base.operation cimport Operation
from actormpi.services.windows.lanes cimport Lane, Errand
from actormpi.services.windows.records cimport Batch

@cython.final
cdef class LaneFlush(Operation):
    cdef str call
    cdef list[Lane] lanes
    cdef list[Operation] entries
    cdef Py_ssize_t missing
    cdef object then

    cdef int _conclude(self) except -1

cdef bint is_quiet(list lanes) except -1
cdef LaneFlush flush_lanes(list lanes, str call, bint local, object then)
