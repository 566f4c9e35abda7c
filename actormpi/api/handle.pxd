cimport cython

from actormpi.actor.context cimport SessionState
from actormpi.base.operation cimport Operation
from actormpi.transport.progress cimport ProgressEngine
from actormpi.transport.waiters cimport TaskWaiter, ThreadWaiter

@cython.final
cdef class Handle:
    cdef readonly Operation operation
    cdef readonly SessionState session
    cdef str call
    cdef bint plain
    cdef bint unawaited
    cdef bint turning
    cdef int turns
    cdef long since
    cdef TaskWaiter waiter
    cdef object task
    cdef dict others
    cdef object thrown
    cdef object value

    cpdef object wait(self, object timeout=*)
    cpdef bint done(self) except -1
    cdef int _block(self, ProgressEngine engine, long deadline) except -1
    cdef object _step(self, ProgressEngine engine)
    cdef Handle _of_this_task(self)
    cdef object _yield_turn(self, ProgressEngine engine)
    cdef bint _resume(self, ProgressEngine engine) except -1
    cdef bint _abandon(self) except -1
    cdef int _trace(self, bint over) except -1

cpdef object as_call(SessionState session, Operation operation, str call)
cpdef object as_request(SessionState session, Operation operation, str call)
