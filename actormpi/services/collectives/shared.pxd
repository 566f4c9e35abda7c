cimport cython

from actormpi.actor.routine cimport Routine
from actormpi.base.operation cimport Operation
from actormpi.services.collectives.records cimport Call, Records
from actormpi.transport.progress cimport ProgressEngine

cdef class SharedSegment

cdef class Participant(Call):
    cdef SharedSegment segment
    cdef Operation waiter
    cdef Participant next_reader
    cdef bint reading

    cdef bint expect(self, size_t sources) except -1
    cdef Operation arrival(self)

@cython.final
cdef class SharedSegment(Records):
    cdef long spins_to_omit
    cdef Participant oldest
    cdef Participant newest
    cdef Participant waiting
    cdef long readers
    cdef long polls
    cdef bint polled
    cdef bint leaving

    cdef int enlist(self, Participant call) except -1
    cdef int release(self, Participant call) except -1
    cdef bint is_complete(self, Participant call) except -1
    cdef bint _may_spin(self, Participant call) except -1
    cdef bint _resume(self, Participant call) except -1
