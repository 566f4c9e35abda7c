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
    cdef object array
    cdef object target
    cdef list columns
    cdef object label
    cdef bint packed
    cdef Payload result_buffer
    cdef Py_ssize_t offset

@cython.final
cdef class Bundle(Partial):
    cdef list[Partial] parts
    cdef object tree
    cdef list[Leaf] leaves
    cdef ValuePartial rest
    cdef bint lone

    cdef bint split(self, object data, object out, bint wanted) except -1
    cdef object _flatten(self, object value, object out)
    cdef Leaf _leaf(self, object value, object out)
    cdef int _pack(self, Kernel kernel, list[Leaf] leaves, Py_ssize_t nbytes) except -1
    cdef int _join(self, Kernel kernel, list[Leaf] leaves, bint wanted, bint straight) except -1
    cdef int _zip(self, Leaf leaf, bint wanted) except -1
    cdef object _rebuild(self, object tree, list copies)

cdef Partial operand(Collective collective, object data, object out, bint wanted, bint prefix=*)
cdef list[Partial] parts_of(Partial partial)
