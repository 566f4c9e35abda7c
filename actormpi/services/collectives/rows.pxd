from actormpi.base.payload cimport Payload
from actormpi.services.collectives.collective cimport Collective
from actormpi.services.collectives.gather_output cimport GatherOutput

cdef bint write_rows(Collective collective, object data, object out, size_t readers, bint same) except -1
cdef object read_rows(Collective collective, object out)
