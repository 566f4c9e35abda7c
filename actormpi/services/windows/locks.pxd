cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.channel cimport Channel
from actormpi.base.arrays cimport array_address
from actormpi.base.native cimport add, compare_swap, load, store, swap
from actormpi.base.operation cimport DONE, Operation
from actormpi.services.windows.lanes cimport Lane
from actormpi.services.windows.region cimport Region

@cython.final
cdef class Bid(Operation):
    cdef Channel channel
    cdef long target
    cdef long origin
    cdef bint exclusive
    cdef size_t table
    cdef long serial

@cython.final
cdef class Locks:
    cdef Actor actor
    cdef Channel channel
    cdef size_t home
    cdef dict bids
    cdef long serial

    cdef Operation acquire(self, Lane lane, bint exclusive)
    cpdef int release(self, Lane lane) except -1
    cdef int expose(self, bint exposed) noexcept
    cdef Bid _bid(self, long target, long origin, bint exclusive, size_t table)
    cdef int _enter(self, size_t table, long target, long origin, bint exclusive) except -1
    cdef bint _admit(self, size_t table, long origin) noexcept
    cdef int _leave(self, size_t table, long target, long origin) except -1
    cdef int _wake(self, size_t table, long target, long but) except -1
    cdef int _review(self, Bid bid) except -1
    cdef object _obstacle(self, Bid bid)
    cdef int _settle(self, Bid bid, object error) except -1
