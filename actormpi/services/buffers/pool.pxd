cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context
from actormpi.actor.outbox cimport Send
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.buffers.storage cimport Storage

cdef Py_ssize_t OVERHEAD

cdef class Pool

@cython.final
cdef class BufferedSend(Operation):
    cdef Pool pool
    cdef Storage storage
    cdef Send send
    cdef long serial
    cdef list extents
    cdef Payload stored
    cdef Py_ssize_t boundary

    cdef int _store(self, long deadline) except -1
    cdef bint _advance_link(self) except -1
    cdef int _copy_piece(self) except -1

@cython.final
cdef class Drained(Operation):
    cdef Pool pool
    cdef long mark
    cdef readonly object failure
    cdef bint thorough

@cython.final
cdef class Pool:
    cdef Actor actor
    cdef readonly str name
    cdef readonly object buffer
    cdef readonly bint automatic
    cdef readonly Storage storage
    cdef Py_ssize_t charged
    cdef long serial
    cdef readonly object messages
    cdef object waits
    cdef list[BufferedSend] failures

    cdef Operation send(self, Context context, long dest, long tag, Payload payload, bint gradually)
    cdef Drained drained(self, bint thorough)
    cdef int raise_failure(self, Drained drained) except -1
    cdef int _make_room(self, Py_ssize_t cost) except -1
    cdef int _settle(self, BufferedSend message) except -1
    cdef int _shrink(self) except -1
