cimport cython

from actormpi.base.operation cimport Operation
from actormpi.services.windows.targets cimport TargetQueue

@cython.final
cdef class TargetFlush(Operation):
    cdef str call
    cdef list[TargetQueue] queues
    cdef list marks
    cdef list[Operation] failed
    cdef Py_ssize_t missing
    cdef object then

    cdef int _conclude(self) except -1

cdef bint is_quiet(list queues) except -1
cdef TargetFlush start_flush(list queues, str call, bint local, object then)
