from actormpi.base.arrays cimport array_ndim
from actormpi.base.codec cimport PACKED, PICKLED
from actormpi.base.kernel cimport touches
from actormpi.base.native cimport blank_bytes, bytes_address
from actormpi.base.ops cimport Op
from actormpi.base.payload cimport Payload, of_bytes
from actormpi.services.collectives.broadcast cimport send_opening, checked, expect
from actormpi.services.collectives.collective cimport Collective, Driver, Piece
from actormpi.services.collectives.partial cimport value_partial
from actormpi.services.collectives.team cimport BROADCAST, Plan

cdef class Share(Driver):
    pass

cdef class Slots:
    cdef Collective collective
    cdef object out
    cdef bint flat
    cdef Py_ssize_t filled
    cdef list pieces

    cdef object next_out(self)
    cdef int add(self, Piece piece) except -1
    cdef list results(self)

cdef Slots slots_in(Collective collective, object out, Py_ssize_t count)
cpdef object one_each(object items, Py_ssize_t count)
cpdef object exchange(
    Collective collective, object values, object dests, object sources, object out, bint same=*)
