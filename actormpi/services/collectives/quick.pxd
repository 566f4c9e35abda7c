cimport cython

from actormpi.base.arrays cimport (
    array_address, array_nbytes, copy_elements, dtype_code, empty_like, is_contiguous, is_writable_array,
    item_at,
)
from actormpi.base.codec cimport encode, encode_row, has_rows
from actormpi.base.frame cimport Frame
from actormpi.base.kernel cimport Kernel, alike, dtype_of, fingerprint
from actormpi.base.native cimport blank_bytes, copy
from actormpi.base.ops cimport Op
from actormpi.base.payload cimport Payload, of_bytes
from actormpi.services.collectives.broadcast cimport Opening, send_opening
from actormpi.services.collectives.collective cimport Collective, Driver
from actormpi.services.collectives.team cimport (
    ALL_BY_TREE, ALL_IN_ORDER, BROADCAST, DOUBLING, EXSCAN, FAN_IN, REDUCTION, SCAN, TAKE,
    Plan, Team,
)

cdef class Walk(Driver):
    cdef list[int] steps
    cdef Py_ssize_t position
    cdef bint folds
    cdef bint left

    cdef int offer(self, Collective collective, long dest) except -1

@cython.final
cdef class Tally(Walk):
    cdef Op op
    cdef object total
    cdef bint yields

    cdef int _fold(self, object other) except -1

@cython.final
cdef class Script(Walk):
    cdef Kernel kernel
    cdef Payload buffer
    cdef Py_ssize_t capacity
    cdef bint infallible

@cython.final
cdef class Arriving(Opening):
    cdef Plan plan

cdef Script _script(Collective collective, Plan plan, Py_ssize_t nbytes)
cdef bint _reduces(Collective collective, int purpose, object data, object out) except -1
