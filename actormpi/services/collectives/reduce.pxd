from actormpi.actor.routine cimport Event
from actormpi.base.operation cimport Operation
from actormpi.services.collectives.collective cimport Collective
from actormpi.services.collectives.partial cimport ArrayPartial, Partial
from actormpi.services.collectives.context cimport Plan, CollectiveContext

cdef bint is_segmented(Partial partial) except -1
cdef Plan plan_reduction(Collective collective)
