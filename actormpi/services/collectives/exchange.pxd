from actormpi.base.frame cimport Frame
from actormpi.base.ops cimport Op
from actormpi.base.payload cimport Payload
from actormpi.services.collectives.collective cimport Collective, Piece
from actormpi.services.collectives.partial cimport Partial
from actormpi.services.collectives.slots cimport Slots
from actormpi.services.collectives.context cimport Plan

cpdef object one_each(object items, Py_ssize_t count)
cpdef object exchange(
    Collective collective, object values, list dests, list sources, object out, bint same=*)
