cimport cython

from actormpi.base.operation cimport Operation

@cython.final
cdef class Card:
    cdef size_t context
    cdef long source
    cdef long tag
    cdef size_t order
    cdef Operation entry
    cdef Card earlier
    cdef Card later
    cdef Card chain

@cython.final
cdef class Index:
    cdef list[Card] table
    cdef Py_ssize_t queues
    cdef dict cards

    cdef Card oldest(self, size_t context, long source, long tag)
    cdef int file(self, Operation entry, long source, long tag, size_t order) except -1
    cdef int remove(self, Operation entry) except -1
    cdef Py_ssize_t _place(self, size_t context, long source, long tag) noexcept
    cdef Card _head(self, size_t context, long source, long tag)
    cdef int _link(self, Card head) except -1
    cdef int _unlink(self, Card head) except -1
