from actormpi.base.codec cimport check_out
from actormpi.base.kernel cimport touches
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload, of_bytes
from actormpi.services.collectives.collective cimport Bell, Collective, Driver, Piece, has_room
from actormpi.services.collectives.team cimport BROADCAST, Plan, Team

cdef class Opening(Driver):
    cdef bint is_header(self) noexcept
    cdef int unfold(self) except -1

cdef Opening expect(Collective collective, Plan plan, object out)
cdef Py_ssize_t send_opening(Collective collective, Plan plan, Payload payload) except -1
