from actormpi.actor.routine cimport Event
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.collectives.collective cimport Collective, CollectiveRecv
from actormpi.services.collectives.context cimport Plan, CollectiveContext

cdef class BcastHeaderRecv(CollectiveRecv):
    cdef bint is_header(self) noexcept
    cdef int unfold(self) except -1

cdef BcastHeaderRecv expect(Collective collective, Plan plan, object out)
cdef Py_ssize_t send_first(Collective collective, Plan plan, Payload payload) except -1
cdef object from_root(Collective collective, object out, Plan plan)
