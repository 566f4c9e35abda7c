from actormpi.actor.channel cimport Scope
from actormpi.api.handle cimport Handle, as_call
from actormpi.base.operation cimport Operation

cdef class Wait(Operation):
    cdef list[Operation] operations
    cdef Py_ssize_t missing

    cdef object begin(self, object requests, bint every, str call)
    cdef int _stop_listening(self) except -1
