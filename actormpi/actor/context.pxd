cimport cython

from actormpi.actor.node cimport Node
from actormpi.base.lock cimport Lock
from actormpi.base.operation cimport Operation
from actormpi.transport.progress cimport ProgressEngine

cdef long ANY

@cython.final
cdef class SessionState:
    cdef readonly Node node
    cdef readonly ProgressEngine engine
    cdef readonly Lock lock
    cdef readonly long rank
    cdef readonly long index
    cdef readonly dict departed
    cdef readonly dict contexts
    cdef readonly dict unretrieved
    cdef readonly list routines
    cdef readonly Py_ssize_t busy
    cdef public object close_notice
    cdef readonly set unacknowledged
    cdef readonly set agreed_dead
    cdef readonly set shrunk
    cdef public bint closed

    cdef int enlist(self, Operation routine) except -1
    cdef int discharge(self, Operation routine) except -1

@cython.final
cdef class Context:
    cdef readonly SessionState session
    cdef readonly size_t context_id
    cdef readonly object members
    cdef readonly long rank
    cdef readonly long size
    cdef readonly str purpose
    cdef public bint revoked
    cdef public bint lingers
    cdef public long counter
    cdef readonly set acknowledged
    cdef bint identity
    cdef dict positions
    cdef long failure_generation
    cdef tuple failures
    cdef bint deserted

    cpdef long world_rank(self, long rank) except -1
    cpdef long local_rank(self, long world_rank) except -2
    cdef bint has_failures(self) noexcept
    cpdef object error_for(self, long world_rank, Operation operation)
    cdef int _refresh(self) except -1
