from actormpi.base.arrays cimport array_ndim, item_at
from actormpi.base.codec cimport check_out, encode, encode_row, has_rows
from actormpi.base.frame cimport WHOLE, Frame, new_frame, read_frame
from actormpi.base.kernel cimport touches
from actormpi.base.native cimport bytes_address
from actormpi.base.ops cimport Op
from actormpi.base.payload cimport Payload, of_memory
from actormpi.services.collectives.broadcast cimport send_opening, expect
from actormpi.services.collectives.collective cimport Collective, Driver, Piece, copy_at_once
from actormpi.services.collectives.partial cimport Partial, value_partial
from actormpi.services.collectives.slots cimport Slots, slots_in
from actormpi.services.collectives.team cimport BROADCAST, DOUBLING, Plan

cdef class Share(Driver):
    pass

cpdef object one_each(object items, Py_ssize_t count)
cpdef object exchange(
    Collective collective, object values, list dests, list sources, object out, bint same=*)
