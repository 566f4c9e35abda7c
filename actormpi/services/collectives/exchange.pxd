from actormpi.base.frame cimport Frame
from actormpi.base.ops cimport Op
from actormpi.base.payload cimport Payload
from actormpi.services.collectives.collective cimport Collective, CollectiveRecv
from actormpi.services.collectives.partial cimport Partial
from actormpi.services.collectives.gather_output cimport GatherOutput
from actormpi.services.collectives.context cimport Plan

cpdef object one_each(object items, Py_ssize_t count)
cpdef object exchange(
    Collective collective, object values, list dests, list sources, object out, bint same=*)
