cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context, SessionState
from actormpi.actor.routine cimport Routine
from actormpi.base.operation cimport Operation
from actormpi.services.collectives.context cimport CollectiveContext
from actormpi.services.windows.actions cimport Actions
from actormpi.services.windows.targets cimport DirectTarget, TargetQueue
from actormpi.services.windows.locks cimport Locks
from actormpi.services.windows.region cimport Region
from actormpi.services.windows.signals cimport Signals

cdef int SHUT, OPENING, LOCKED, STARTED

@cython.final
cdef class WindowState:
    cdef readonly Actor actor
    cdef readonly SessionState session
    cdef readonly Context context
    cdef readonly Signals signals
    cdef readonly CollectiveContext coll
    cdef readonly Region region
    cdef readonly Actions actions
    cdef readonly Locks locks
    cdef readonly list parts
    cdef list lanes
    cdef dict busy
    cdef set served
    cdef Operation meeting
    cdef bint fenced
    cdef bint unfenced
    cdef long passive
    cdef bint starting
    cdef bint exposed
    cdef public bint freed

    cdef int check_usable(self) except -1
    cdef TargetQueue lane(self, long target)
    cdef TargetQueue _make_lane(self, long target)
    cdef TargetQueue access(self, long target, Py_ssize_t offset, Py_ssize_t count, str call)
    cdef Operation flush(self, long target, bint local, str call)
    cdef int sync(self) except -1
    cdef Operation open_all(self)
    cpdef Operation meet(self, str call, int kind, object algorithm, object then)
    cdef Operation _gather(self, int kind, object algorithm)
    cpdef int refuse_open_epochs(self, str call) except -1
    cdef object out_of_turn(self, str call, str why)

@cython.final
cdef class WindowCollective(Routine):
    cdef WindowState member
    cdef Operation flush
    cdef str call
