from actormpi.base.operation cimport DONE, Operation
from actormpi.services.collectives.collective cimport Bell, Collective, has_room
from actormpi.services.collectives.operands cimport operand, parts_of
from actormpi.services.collectives.partial cimport ArrayPartial, Partial
from actormpi.services.collectives.team cimport HAND, OFFER, TAKE, Plan, Team

cdef bint is_segmented(Partial partial) except -1
