cimport cython

from actormpi.base.frame cimport Frame
from actormpi.base.kernel cimport Kernel
from actormpi.base.operation cimport Operation
from actormpi.base.ops cimport Op
from actormpi.base.payload cimport Payload
from actormpi.services.collectives.collective cimport Collective, CollectiveRecv

cdef class Fold

cdef class Partial:
    cdef Collective collective
    cdef Py_ssize_t nbytes
    cdef bint portable
    cdef bint commutes

    cdef Operation send(self, long dest, bint synchronous=*)
    cdef Operation recv_reduce(self, long source)
    cdef Operation recv(self, long source)
    cdef Operation keep(self)
    cdef object result(self, list copies=*)

@cython.final
cdef class ValuePartial(Partial):
    cdef Op op
    cdef object value
    cdef object out
    cdef Payload encoded

@cython.final
cdef class ArrayPartial(Partial):
    cdef Kernel kernel
    cdef Payload accumulator
    cdef Payload work_buffer
    cdef Payload result_buffer
    cdef object out
    cdef str label
    cdef bint in_place
    cdef Operation reader
    cdef Py_ssize_t folded
    cdef bint busy
    cdef dict parked

    cdef Fold recv_reduce_in_turn(self, long source, Py_ssize_t turn)
    cdef ArrayPartial segment(self, Py_ssize_t start, Py_ssize_t nbytes)
    cdef Py_ssize_t segment_size(self) except -1
    cdef Payload clear_work_buffer(self)
    cdef bint is_due(self, Py_ssize_t turn) except -1
    cdef bint is_unordered(self) except -1
    cdef int fold(self, Py_ssize_t offset, size_t address, Py_ssize_t nbytes, bint left) except -1
    cdef int fold_parked(self) except -1

@cython.final
cdef class Fold(CollectiveRecv):
    cdef ArrayPartial partial
    cdef Py_ssize_t turn
    cdef bint left

@cython.final
cdef class Combine(CollectiveRecv):
    cdef ValuePartial partial
    cdef bint left
    cdef bint replaces

cdef ArrayPartial array_partial(Collective collective, Kernel kernel, Payload own, Payload result_buffer)
cdef ValuePartial value_partial(Collective collective, Op op, object value, object out)
