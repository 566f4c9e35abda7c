cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.channel cimport Channel, Scope
from actormpi.actor.routine cimport Routine
from actormpi.base.arrays cimport array_address
from actormpi.base.native cimport fence
from actormpi.base.operation cimport DONE, Operation
from actormpi.services.collectives.collective cimport begin
from actormpi.services.collectives.team cimport Team
from actormpi.services.windows.actions cimport Actions
from actormpi.services.windows.flush cimport flush_lanes, is_quiet
from actormpi.services.windows.lanes cimport DirectLane, Lane
from actormpi.services.windows.locks cimport Locks
from actormpi.services.windows.region cimport Region
from actormpi.services.windows.signals cimport Signals

cdef int SHUT, OPENING, LOCKED, STARTED

@cython.final
cdef class Member:
    cdef readonly Actor actor
    cdef readonly Scope scope
    cdef readonly Channel channel
    cdef readonly Signals signals
    cdef readonly Team team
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
    cdef Lane lane(self, long target)
    cdef Lane _make_lane(self, long target)
    cdef Lane access(self, long target, Py_ssize_t offset, Py_ssize_t count, str call)
    cdef Operation flush(self, long target, bint local, str call)
    cdef int sync(self) except -1
    cdef Operation open_all(self)
    cpdef Operation meet(self, str call, int kind, object algorithm, object then)
    cdef Operation _gather(self, int kind, object algorithm)
    cpdef int refuse_open_epochs(self, str call) except -1
    cdef object out_of_turn(self, str call, str why)

@cython.final
cdef class Meeting(Routine):
    cdef Member member
    cdef Operation flush
    cdef str call
