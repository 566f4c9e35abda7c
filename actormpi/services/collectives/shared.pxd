cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context
from actormpi.actor.routine cimport Routine
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.transport.link cimport Poller
from actormpi.transport.progress cimport ProgressEngine

cdef long MAX_RANKS

cdef class SharedSegment

cdef class Participant(Routine):
    cdef readonly Context context
    cdef public unsigned int signature
    cdef SharedSegment segment
    cdef size_t sources
    cdef size_t missing
    cdef size_t by_message
    cdef Operation waiter
    cdef Participant next_reader
    cdef bint reading
    cdef bint skipped

    cdef bint expect(self, size_t sources) except -1
    cdef Operation arrival(self)

@cython.final
cdef class SharedSegment(Poller):
    cdef Actor actor
    cdef readonly Context context
    cdef object memory
    cdef size_t base
    cdef size_t bit
    cdef size_t local
    cdef long spins_to_omit
    cdef readonly long first_tag
    cdef long floor
    cdef long stalled_at
    cdef long[8] body_tags
    cdef size_t bodies_used
    cdef size_t header
    cdef size_t entries
    cdef size_t departed
    cdef long failure_generation
    cdef Participant oldest
    cdef Participant newest
    cdef Participant waiting
    cdef long readers
    cdef long polls
    cdef bint polled
    cdef long unread
    cdef bint has_failed
    cdef bint leaving
    cdef readonly size_t records_written

    cdef bint serves(self, long tag) except -1
    cdef bint put_bytes(self, Participant call, size_t readers, size_t address, Py_ssize_t nbytes, long count, int form) except -1
    cdef bint put(self, Participant call, size_t readers, Payload payload) except -1
    cdef bint put_each(self, Participant call, size_t readers, list[Payload] payloads) except -1
    cdef int skip(self, Participant call, size_t readers) except -1
    cdef size_t entry(self, Participant call, long source, long index) except 0
    cdef Payload record(self, Participant call, long source, long index)
    cdef int enlist(self, Participant call) except -1
    cdef int release(self, Participant call) except -1
    cdef bint is_complete(self, Participant call) except -1
    cdef bint _may_spin(self, Participant call) except -1
    cdef bint scan(self, Participant call) except -1
    cdef int _postpone(self, size_t tag, size_t attaching) except -1
    cdef size_t _slot(self, long tag, long rank) noexcept
    cdef size_t _body(self, long rank, size_t index) noexcept
    cdef size_t _reserve(self, Participant call, size_t readers, Py_ssize_t nbytes, long count) except? 0
    cdef bint _is_read(self, long tag, long goal) except -1
    cdef long _lowest_floor(self, size_t ranks) noexcept
    cdef int _commit(self, Participant call, size_t readers) except -1
    cdef int _wake(self, size_t readers) except -1
    cdef size_t _unreachable(self) except? 0
    cdef bint _resume(self, Participant call) except -1

cdef size_t bytes_of(size_t entry, int form, Py_ssize_t nbytes) noexcept
