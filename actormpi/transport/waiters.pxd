cimport cython

from actormpi.base.events cimport EventFd
from actormpi.base.operation cimport Operation
from actormpi.transport.progress cimport ProgressEngine

cdef long NEVER

cdef class Waiter(Operation):
    cdef ProgressEngine engine
    cdef readonly Operation operation
    cdef readonly object session
    cdef readonly str call
    cdef readonly long since
    cdef readonly size_t thread
    cdef readonly object loop
    cdef readonly object task

    cdef int enter(self, ProgressEngine engine, Operation operation, object session, str call) except -1
    cdef int leave(self) except -1

@cython.final
cdef class TaskWaiter(Waiter):
    cdef readonly object future

@cython.final
cdef class ThreadWaiter(Waiter):
    cdef EventFd event

    cdef int block(self, long deadline) except -1

cdef int step_aside(ProgressEngine engine, int first, int second, long timeout_ns) except -1
