cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context
from actormpi.actor.routine cimport Routine
from actormpi.base.payload cimport Payload
from actormpi.transport.link cimport Poller

cdef long MAX_RANKS

cdef class Call(Routine):
    cdef readonly Context context
    cdef public unsigned int signature
    cdef size_t sources
    cdef size_t missing
    cdef size_t by_message
    cdef bint skipped

cdef class Records(Poller):
    cdef Actor actor
    cdef readonly Context context
    cdef object memory
    cdef size_t base
    cdef size_t bit
    cdef size_t local
    cdef readonly long first_tag
    cdef long floor
    cdef long stalled_at
    cdef long[8] body_tags
    cdef size_t bodies_used
    cdef size_t header
    cdef size_t entries
    cdef size_t departed
    cdef long failure_generation
    cdef long unread
    cdef bint has_failed
    cdef readonly size_t records_written

    cdef bint serves(self, long tag) except -1
    cdef bint put_bytes(self, Call call, size_t readers, size_t address, Py_ssize_t nbytes, long count, int form) except -1
    cdef bint put(self, Call call, size_t readers, Payload payload) except -1
    cdef bint put_each(self, Call call, size_t readers, list[Payload] payloads) except -1
    cdef int skip(self, Call call, size_t readers) except -1
    cdef size_t entry(self, Call call, long source, long index) except 0
    cdef Payload record(self, Call call, long source, long index)
    cdef bint scan(self, Call call) except -1
    cdef int _postpone(self, size_t tag, size_t attaching) except -1
    cdef size_t _slot(self, long tag, long rank) noexcept
    cdef size_t _body(self, long rank, size_t index) noexcept
    cdef size_t _reserve(self, Call call, size_t readers, Py_ssize_t nbytes, long count) except? 0
    cdef bint _is_read(self, long tag, long goal) except -1
    cdef long _lowest_floor(self, size_t ranks) noexcept
    cdef int _commit(self, Call call, size_t readers) except -1
    cdef int _wake(self, size_t readers) except -1
    cdef size_t _unreachable(self) except? 0
    cdef size_t _first_free_body(self, size_t otherwise) noexcept
    cdef void raise_floor(self, long tag) noexcept
    cdef void ask_to_be_woken(self) noexcept

cdef size_t bytes_of(size_t entry, int form, Py_ssize_t nbytes) noexcept
