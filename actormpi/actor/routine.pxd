cimport cython

from actormpi.actor.context cimport SessionState
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload

cdef class Routine(Operation):
    cdef readonly SessionState session
    cdef readonly Operation awaiting
    cdef public object value
    cdef object coroutine
    cdef object borrowed
    cdef bint counted
    cdef public bint runs_user_code
    cdef readonly bint released

    cpdef Routine start(self, SessionState session, object coroutine, bint background=*)
    cpdef Payload borrow(self, Payload payload)
    cpdef Operation pause(self)
    cpdef Operation user_thread(self)

@cython.final
cdef class Event(Operation):
    cdef bint is_set
    cdef Operation waiter

    cpdef int set(self) except -1
    cpdef Operation set_after(self, Operation operation)
    cpdef Operation wait(self)
