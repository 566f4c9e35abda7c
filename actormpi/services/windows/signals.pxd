cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context
from actormpi.base.operation cimport Operation
from actormpi.services.windows.directory cimport Directory
from actormpi.services.windows.staging cimport Staging

cdef int POST, COMPLETE, ARRIVAL

cdef class Signals

@cython.final
cdef class SignalWait(Operation):
    cdef Signals signals
    cdef int kind
    cdef list ranks
    cdef Py_ssize_t passed
    cdef int polls

    cdef bint look(self) except -1

@cython.final
cdef class Signals:
    cdef Actor actor
    cdef Context context
    cdef object window
    cdef Directory directory
    cdef Staging staging
    cdef size_t start
    cdef size_t home
    cdef size_t barrier_address
    cdef size_t span
    cdef object counts
    cdef size_t expected
    cdef size_t arrival
    cdef list everyone
    cdef bint polling
    cdef bint stopped
    cdef dict asleep

    cdef int send(self, int kind, list ranks) except -1
    cdef int anticipate(self, int kind, list ranks, long change) except -1
    cdef Operation wait_for(self, int kind, list ranks)
    cdef Operation arrive(self, int call)
    cdef bint has(self, int kind, long rank) noexcept
    cdef Py_ssize_t count_passed(self, int kind, list ranks, Py_ssize_t passed) except -1
    cdef object mismatch(self)
    cdef int sleep(self, SignalWait wait) except -1
    cpdef int review(self) except -1
    cdef int _wake(self, long rank) except -1
