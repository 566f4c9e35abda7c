cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context
from actormpi.base.operation cimport Operation
from actormpi.services.windows.targets cimport TargetQueue

@cython.final
cdef class LockRequest(Operation):
    cdef Context context
    cdef long target
    cdef long origin
    cdef bint exclusive
    cdef size_t table
    cdef long serial

@cython.final
cdef class Locks:
    cdef Actor actor
    cdef Context context
    cdef size_t home
    cdef dict requests
    cdef long serial

    cdef Operation acquire(self, TargetQueue queue, bint exclusive)
    cpdef int release(self, TargetQueue queue) except -1
    cdef int expose(self, bint exposed) noexcept
    cdef LockRequest _request(self, long target, long origin, bint exclusive, size_t table)
    cdef int _enter(self, size_t table, long target, long origin, bint exclusive) except -1
    cdef bint _admit(self, size_t table, long origin) noexcept
    cdef int _leave(self, size_t table, long target, long origin) except -1
    cdef int _wake(self, size_t table, long target, long but) except -1
    cdef int _review(self, LockRequest request) except -1
    cdef object _obstacle(self, LockRequest request)
    cdef int _settle(self, LockRequest request, object error) except -1
