cimport cython

from actormpi.actor.context cimport SessionState
from actormpi.actor.node cimport Node
from actormpi.base.operation cimport Operation
from actormpi.transport.progress cimport Parked

@cython.final
cdef class Handle:
    cdef readonly Operation operation
    cdef readonly SessionState session
    cdef str call
    cdef bint plain
    cdef bint awaited
    cdef bint turning
    cdef int turns
    cdef long since
    cdef Parked parked
    cdef object task
    cdef dict others
    cdef object thrown

    cdef object step(self)
    cdef Handle _of_this_task(self)
    cdef int _own(self) except -1
    cdef object _yield_turn(self)
    cdef bint _resume(self) except -1

cpdef object as_call(SessionState session, Operation operation, str call)
cpdef object as_request(SessionState session, Operation operation, str call)
