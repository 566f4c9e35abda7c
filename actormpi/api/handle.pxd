cimport cython

from actormpi.actor.channel cimport Scope
from actormpi.actor.node cimport Node
from actormpi.base.native cimport current_thread, install_slots, now
from actormpi.base.operation cimport Operation
from actormpi.transport.progress cimport Parked, park

@cython.final
cdef class Handle:
    cdef readonly Operation operation
    cdef readonly Scope scope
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

cpdef object as_call(Scope scope, Operation operation, str call)
cpdef object as_request(Scope scope, Operation operation, str call)
