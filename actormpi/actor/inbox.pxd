cimport cython

from actormpi.actor.context cimport Context
from actormpi.actor.mailbox cimport Posted, Unexpected
from actormpi.actor.node cimport Node
from actormpi.actor.outbox cimport Account, Accounts
from actormpi.actor.receive cimport Arrival, Receive
from actormpi.base.frame cimport Frame
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.transport.link cimport Link

@cython.final
cdef class Inbox:
    cdef Node node
    cdef long rank
    cdef Accounts accounts
    cdef readonly Posted posted
    cdef readonly Unexpected unexpected
    cdef readonly dict unfinished
    cdef readonly dict claimed
    cdef object pullable
    cdef bint flowing
    cdef readonly Py_ssize_t reserve
    cdef readonly Py_ssize_t reserved
    cdef long released_at
    cdef bint reported_full

    cpdef int post(self, Receive receive) except -1
    cpdef bint try_match(self, Receive receive) except -1
    cpdef int open(self, Arrival arrival, Receive receive) except -1
    cdef int arrive(self, Frame frame) except -1
    cdef int take_data(self, Frame frame) except -1
    cdef Payload destination(self, Frame frame)
    cdef int retract(self, Frame frame) except -1
    cpdef int withdraw(self, Receive receive, object error) except -1
    cpdef int discard(self, Arrival arrival) except -1
    cdef int pull_unmatched(self, bint stuck) except -1
    cdef int _report_if_stuck(self, Arrival blocked) except -1
    cdef int sweep(self) except -1
    cdef Receive _find_receive(self, Frame frame)
    cdef int _meet(self, Arrival arrival, Receive receive) except -1
    cdef int _dequeue(self, Arrival arrival) except -1
    cdef int _hold(self, Arrival arrival) except -1
    cdef int _pull(self, Arrival arrival) except -1
    cdef int _count(self, Arrival arrival, Py_ssize_t nbytes) except -1
    cdef int _hand_over(self, Arrival arrival, Receive receive) except -1
    cdef int _accept(self, Arrival arrival, bint wanted) except -1
    cdef int _reply(self, int kind, Frame frame, Py_ssize_t nbytes, bint direct) except -1
    cdef int _release_budget(self, Arrival arrival) except -1
    cdef int _refund(self, Frame frame, Py_ssize_t cost) except -1
    cdef object _error_for(self, Receive receive)
