cimport cython

from actormpi.actor.context cimport Context
from actormpi.base.frame cimport Frame
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.base.status cimport Status
from actormpi.transport.link cimport Transfer

cdef class Receive

@cython.final
cdef class Arrival(Operation):
    cdef readonly Frame frame
    cdef Payload payload
    cdef readonly Receive receive
    cdef Py_ssize_t received
    cdef Py_ssize_t copied
    cdef readonly bint asked
    cdef readonly bint unacknowledged
    cdef bint queued
    cdef Py_ssize_t credit
    cdef Py_ssize_t pooled
    cdef long since
    cdef Transfer transfer

cdef class Receive(Operation):
    cdef readonly Context context
    cdef object inbox
    cdef public object out
    cdef public Payload payload
    cdef public unsigned int signature
    cdef public Status report_to
    cdef public bint stores
    cdef public bint peeks
    cdef public bint claims
    cdef public bint others_only
    cdef readonly Frame frame
    cdef public Arrival arrival
    cdef bint posted
    cdef bint decoded
    cdef object value

    cpdef int expect(self, Context context, long source, long tag) except -1
    cdef int take(self, Frame frame) except -1
    cpdef int prepare(self, Frame frame, Payload held) except -1
    cpdef int absorb(self, Py_ssize_t offset, size_t address, Py_ssize_t nbytes) except -1
    cpdef bint is_postponed(self) except -1
    cpdef int complete(self) except -1
    cpdef int refuse(self, object error) except -1
    cdef Status new_status(self)
    cdef int _fill_status(self, Status status) except -1

cpdef Receive new_receive(Context context, long source, long tag, object out)
