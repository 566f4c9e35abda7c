cimport cython

from actormpi.base.kernel cimport Kernel
from actormpi.base.ops cimport Op
from actormpi.base.payload cimport Payload
from actormpi.services.collectives.collective cimport Collective
from actormpi.services.collectives.partial cimport ArrayPartial, Partial, ValuePartial

@cython.final
cdef class Leaf:
    cdef object value
    cdef object out
    cdef bint is_array
    cdef bint packed
    cdef Payload home
    cdef Py_ssize_t offset

@cython.final
cdef class Bundle(Partial):
    cdef list[Partial] parts
    cdef object nest
    cdef list[Leaf] leaves
    cdef ValuePartial rest

    cdef bint fill(self, object data, object out, bint wanted) except -1
    cdef object _flatten(self, object value, object out)
    cdef int _pack(self, Kernel kernel, list[Leaf] leaves, Py_ssize_t nbytes) except -1
    cdef int _join(self, Kernel kernel, list[Leaf] leaves, bint wanted, bint straight) except -1
    cdef object _rebuild(self, object nest)

cdef Partial operand(Collective collective, object data, object out, bint wanted)
cdef list[Partial] parts_of(Partial partial)
cdef ArrayPartial _of_array(Collective collective, Op op, object array, object out, bint wanted)
cdef Payload _own(Collective collective, object array)
cdef Payload _home(Collective collective, object array, Payload own, object out)
cdef bint _stays(object array) noexcept
cdef bint _has_kernel(object value) except -1
cdef object _captured(object value)
cdef size_t _hash_of(object value) except? 0
cdef bint _fits_straight(object array, object out) except -1
cdef bint _is_same_memory(object array, object out) except -1
