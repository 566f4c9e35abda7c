cimport cython

from actormpi.base.arrays cimport (
    array_address, array_nbytes, dtype_code, is_contiguous, is_writable_array,
)
from actormpi.base.codec cimport allocate, decode, encode
from actormpi.base.kernel cimport Kernel, alike, dtype_of, empty_like, fingerprint, touches
from actormpi.base.ops cimport Op
from actormpi.base.payload cimport Payload, of_array, of_parts
from actormpi.services.collectives.collective cimport Collective
from actormpi.services.collectives.partial cimport (
    ArrayPartial, Partial, ValuePartial, array_partial, value_partial,
)
from actormpi.services.collectives.scratch cimport scratch

cdef class Bundle(Partial):
    cdef list[Partial] parts
    cdef object nest
    cdef object out
    cdef list leaves
    cdef list[Payload] homes
    cdef list unpacked
    cdef ValuePartial rest

    cdef bint fill(self, object data, object out, bint wanted) except -1
    cdef object _flatten(self, object value, object out, list outs)
    cdef int _join(self, list positions, list outs, bint wanted) except -1
    cdef object _rebuild(self, object nest)

cdef Partial operand(Collective collective, object data, object out, bint wanted)
cdef list[Partial] parts_of(Partial partial)
cdef ArrayPartial _of_array(Collective collective, Op op, object array, object out, bint wanted)
cdef Payload _own(Collective collective, object array)
cdef Payload _home(Collective collective, object array, Payload own, object out)
cdef bint _has_kernel(object value) except -1
cdef object _captured(object value)
cdef size_t _hash_of(object value) except? 0
cdef bint _fits_straight(object array, object out) except -1
cdef bint _is_same_memory(object array, object out) except -1
