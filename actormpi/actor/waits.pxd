from actormpi.base.operation cimport Operation

cdef class Wait(Operation):
    cdef list[Operation] operations
    cdef Py_ssize_t missing

    cdef int begin(self, list[Operation] operations, bint every) except -1
    cdef int _stop_listening(self) except -1

cdef class WaitAll(Wait):
    pass

cdef class WaitAny(Wait):
    pass

cdef class WaitSome(Wait):
    pass
