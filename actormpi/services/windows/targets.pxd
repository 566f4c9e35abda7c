cimport cython

from actormpi.actor.context cimport Context
from actormpi.actor.routine cimport Routine
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.windows.actions cimport Action
from actormpi.services.windows.region cimport Region

cdef class TargetQueue

@cython.final
cdef class RmaOp(Operation):
    cdef TargetQueue queue
    cdef str call
    cdef Action action
    cdef Py_ssize_t offset
    cdef Py_ssize_t count
    cdef Py_ssize_t started
    cdef Payload operands
    cdef Payload result
    cdef object unwrap

@cython.final
cdef class Worker(Routine):
    cdef TargetQueue queue
    cdef bint scheduled

    cdef int wake(self) except -1

cdef class TargetQueue:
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
    cdef object waiting
    cdef Py_ssize_t queued
    cdef Operation barrier
    cdef Py_ssize_t read_start, read_stop, write_start, write_stop
    cdef object pending
    cdef Py_ssize_t issued, local_mark, completed, released
    cdef dict flushes
    cdef list[Operation] cancelled
    cdef dict busy
    cdef Worker worker

    cdef bint attempt(
        self, Action action, Py_ssize_t offset, Py_ssize_t count, size_t source,
        size_t result) except -1
    cdef int submit(self, RmaOp rma) except -1
    cdef bint work(self) except -1
    cdef int seal(self) except -1
    cdef object error_for(self, str call)
    cdef int hold_back(self, Operation collective) except -1
    cdef bint may_pass(self, Action action, Py_ssize_t offset, Py_ssize_t count) noexcept
    cdef int cover(self, Action action, Py_ssize_t offset, Py_ssize_t count) noexcept
    cdef int enqueue(self, Operation entry) except -1
    cdef int dequeue(self) except -1
    cdef Operation head(self)
    cdef int track(self, Operation entry) except -1
    cdef int retire(self) except -1
    cdef bint release_arrays(self, Py_ssize_t mark) except -1
    cdef int wake(self) except -1
    cdef int lose(self, Operation entry, object error) except -1
    cdef int collapse(self, object error) except -1
    cdef bint stop(self) except -1

@cython.final
cdef class DirectTarget(TargetQueue):
    cdef int _advance(self, RmaOp rma) except -1

cdef object death_of(Context context, long rank, Operation operation, str remark)
cdef object latch_failure(Context context, Region region, Py_ssize_t offset, Operation operation)
