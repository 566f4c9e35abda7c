from actormpi.base.payload cimport Payload
from actormpi.services.collectives.collective cimport Collective
from actormpi.services.collectives.partial cimport ArrayPartial, Partial

cpdef bint is_striped(Partial partial) except -1
cpdef bint is_bundled(Collective collective) except -1
