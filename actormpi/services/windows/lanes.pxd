cimport cython

from actormpi.actor.channel cimport Channel
from actormpi.actor.routine cimport Routine
from actormpi.base.native cimport blank_bytes, bytes_address
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.windows.actions cimport Action
from actormpi.services.windows.region cimport Region

cdef Py_ssize_t STEP

cdef class Lane

@cython.final
cdef class Errand(Operation):
    cdef Lane lane
    cdef str call
    cdef Action action
    cdef Py_ssize_t offset
    cdef Py_ssize_t count
    cdef Py_ssize_t started
    cdef Payload operands
    cdef Payload result
    cdef object unwrap

cdef class Lane(Operation):
    cdef Channel channel
    cdef readonly long target
    cdef readonly Region region
    cdef size_t control
    cdef Py_ssize_t count
    cdef Py_ssize_t itemsize
    cdef int epoch
    cdef bint claimed
    cdef Operation release
    cdef list[Operation] lost
    cdef object queue
    cdef Py_ssize_t queued
    cdef Operation gate
    cdef Py_ssize_t read_start, read_stop, write_start, write_stop
    cdef dict busy
    cdef Routine shift
    cdef bint scheduled

    cdef bint attempt(
        self, Action action, Py_ssize_t offset, Py_ssize_t count, size_t source,
        size_t result) except -1
    cdef int submit(self, Errand errand) except -1
    cdef list outstanding(self)
    cdef int work(self) except -1
    cdef object doom(self, str call)
    cdef int hold(self, Operation gate) except -1
    cdef bint may_pass(self, Action action, Py_ssize_t offset, Py_ssize_t count) noexcept
    cdef int cover(self, Action action, Py_ssize_t offset, Py_ssize_t count) noexcept
    cdef int enqueue(self, Operation entry) except -1
    cdef int dequeue(self) except -1
    cdef Operation head(self)
    cdef int wake(self) except -1
    cdef int lose(self, Operation entry, object error) except -1
    cpdef int collapse(self, object error) except -1

@cython.final
cdef class DirectLane(Lane):
    cdef int _advance(self, Errand errand) except -1

@cython.final
cdef class Shift(Routine):
    pass

cdef object latch_failure(Channel channel, Region region, Py_ssize_t offset, Operation operation)
