cimport cython

from actormpi.actor.context cimport Context
from actormpi.actor.node cimport Node
from actormpi.base.frame cimport Frame
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.transport.link cimport Link, Stream

cdef Py_ssize_t cost_of(Frame frame) noexcept

@cython.final
cdef class Account:
    cdef long rank
    cdef Py_ssize_t spent
    cdef Py_ssize_t consumed

@cython.final
cdef class Accounts:
    cdef readonly Py_ssize_t allowance
    cdef dict accounts
    cdef Account latest

    cdef Account of(self, long rank)

@cython.final
cdef class Send(Stream):
    cdef readonly Context context
    cdef Link link
    cdef dict registry
    cdef readonly bint unmatched
    cdef bint has_body
    cdef bint blocked

@cython.final
cdef class Outbox:
    cdef Node node
    cdef long rank
    cdef Accounts accounts
    cdef readonly dict sends
    cdef unsigned int last_ticket
    cdef Frame blank

    cdef Operation send(
        self, Context context, long dest, long tag, Payload payload, bint synchronous,
        unsigned int signature)
    cdef Send _register(self, Context context, Frame frame, Payload payload, Link link)
    cdef int answer(self, Frame frame) except -1
    cdef int sweep(self) except -1
