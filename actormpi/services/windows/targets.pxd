cimport cython

from actormpi.actor.context cimport Context
from actormpi.actor.routine cimport Routine
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.windows.actions cimport Action
from actormpi.services.windows.region cimport Region

cdef Py_ssize_t STEP

cdef class TargetQueue

@cython.final
cdef class RmaOp(Operation):
    cdef TargetQueue lane
    cdef str call
    cdef Action action
    cdef Py_ssize_t offset
    cdef Py_ssize_t count
    cdef Py_ssize_t started
    cdef Payload operands
    cdef Payload result
    cdef object unwrap

cdef class TargetQueue(Operation):
    cdef Context context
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
    cdef int submit(self, RmaOp rma) except -1
    cdef list outstanding(self)
    cdef int work(self) except -1
    cdef object error_for(self, str call)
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
cdef class DirectTarget(TargetQueue):
    cdef int _advance(self, RmaOp rma) except -1

@cython.final
cdef class KeepOpen(Routine):
    pass

cdef object latch_failure(Context context, Region region, Py_ssize_t offset, Operation operation)
