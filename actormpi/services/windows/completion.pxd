cimport cython

from actormpi.base.native cimport fence
from actormpi.base.operation cimport Operation
from actormpi.services.windows.lanes cimport Lane, Transfer
from actormpi.services.windows.records cimport Batch

cdef class Completion(Operation):
    cdef str call
    cdef list[Operation] operations
    cdef Py_ssize_t missing
    cdef bint hasty

    cdef Operation cover(self, str call, list operations)
    cdef int conclude(self, object error) except -1
    cdef object first_error(self)

@cython.final
cdef class Flush(Completion):
    cdef list[Lane] lanes
    cdef object then

cdef bint is_quiet(list lanes) except -1
cdef Flush flush_lanes(list lanes, str call, bint local, object then)
