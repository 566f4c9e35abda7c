cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context
from actormpi.actor.node cimport Node
from actormpi.actor.outbox cimport Send
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.buffers.storage cimport Storage

cdef Py_ssize_t OVERHEAD

cdef class Pool

@cython.final
cdef class Deposit(Operation):
    cdef Pool pool
    cdef Storage storage
    cdef Send send
    cdef long serial
    cdef list extents
    cdef Payload stored
    cdef Py_ssize_t boundary

    cdef int _store(self, long deadline) except -1
    cdef bint _hurry(self) except -1
    cdef int _copy_piece(self) except -1

cdef class Flush(Operation):
    cdef readonly Pool pool
    cdef long mark
    cdef object failure

    cdef int set_error(self, object error) except -1
    cpdef int end(self) except -1

@cython.final
cdef class Pool:
    cdef Actor actor
    cdef readonly str name
    cdef readonly object buffer
    cdef readonly bint automatic
    cdef readonly Storage storage
    cdef Py_ssize_t charged
    cdef long serial
    cdef readonly object deposits
    cdef object flushes
    cdef list[Deposit] failures

    cdef Operation send(self, Context context, long dest, long tag, Payload payload, bint patient)
    cpdef Flush cover(self, Flush flush)
    cdef int _make_room(self, Py_ssize_t cost) except -1
    cdef int _settle(self, Deposit deposit) except -1
    cdef int _shrink(self) except -1
