from actormpi.base.operation cimport Operation
from actormpi.services.collectives.collective cimport Collective
from actormpi.services.collectives.partial cimport ArrayPartial, Partial
from actormpi.services.collectives.context cimport Plan, CollectiveContext

cdef bint _halves(Partial partial) except -1
cdef Plan _plan_for(Partial partial)
cdef bint _goes_round(Partial partial) except -1
