from actormpi.actor.context cimport SessionState
from actormpi.api.handle cimport Handle
from actormpi.base.operation cimport Operation

cdef class Wait(Operation):
    cdef list[Operation] operations
    cdef Py_ssize_t missing

    cdef object begin(self, object requests, bint every, str call)
    cdef int _listen(self, bint every) except -1
    cdef int _stop_listening(self) except -1
