from actormpi.base.operation cimport Operation
from actormpi.services.collectives.collective cimport INLINE, Collective
from actormpi.services.collectives.operands cimport operand, parts_of
from actormpi.services.collectives.partial cimport ArrayPartial, Partial
from actormpi.services.collectives.reduce cimport is_segmented
from actormpi.services.collectives.team cimport ALL_BY_TREE, ALL_IN_ORDER, DOUBLING, RING, Plan, Team

cdef Plan _plan_for(Partial partial)
cdef bint _goes_round(Partial partial) except -1
