cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context, SessionState
from actormpi.actor.routine cimport Routine
from actormpi.base.operation cimport Operation
from actormpi.services.collectives.context cimport CollectiveContext
from actormpi.services.windows.actions cimport Actions
from actormpi.services.windows.directory cimport Directory
from actormpi.services.windows.locks cimport Locks
from actormpi.services.windows.region cimport Region
from actormpi.services.windows.remote cimport RemoteTarget
from actormpi.services.windows.signals cimport Signals
from actormpi.services.windows.staging cimport Staging
from actormpi.services.windows.targets cimport DirectTarget, TargetQueue

cdef int CLOSED, OPENING, LOCKED, STARTED

cdef class WindowCollective

@cython.final
cdef class WindowState:
    cdef readonly Actor actor
    cdef readonly SessionState session
    cdef readonly Context parent
    cdef readonly Context context
    cdef readonly Signals signals
    cdef readonly CollectiveContext coll
    cdef readonly Directory directory
    cdef readonly Region region
    cdef readonly Actions actions
    cdef readonly Locks locks
    cdef Staging staging
    cdef dict queues
    cdef TargetQueue recent
    cdef dict busy
    cdef dict servers
    cdef Operation latest
    cdef Operation blocking
    cdef bint fenced
    cdef bint unfenced
    cdef long passive
    cdef bint starting
    cdef bint exposed
    cdef public bint freed
    cdef readonly bint stopped

    cdef int check_usable(self) except -1
    cdef TargetQueue queue_for(self, long target)
    cdef TargetQueue _make_queue(self, long target)
    cdef TargetQueue access(self, long target, Py_ssize_t offset, Py_ssize_t count, str call)
    cdef Operation flush(self, long target, bint local, str call)
    cdef int sync(self) except -1
    cdef Operation start_fence(self)
    cpdef WindowCollective next_collective(self, str call)
    cdef Operation _barrier(self, int kind, object algorithm)
    cpdef int refuse_open_epochs(self, str call) except -1
    cdef object out_of_turn(self, str call, str why)

@cython.final
cdef class WindowCollective(Routine):
    cdef WindowState window
    cdef Operation previous
    cdef readonly Operation flush
    cdef str call
