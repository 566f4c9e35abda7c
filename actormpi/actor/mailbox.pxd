cimport cython

from actormpi.actor.index cimport Entry, Index
from actormpi.actor.receive cimport Arrival
from actormpi.base.operation cimport Operation

cdef class MatchQueue:
    cdef list[Operation] recent
    cdef Py_ssize_t start
    cdef Py_ssize_t stop
    cdef Index index
    cdef readonly Py_ssize_t count
    cdef Py_ssize_t serial

    cdef int add(self, Operation entry) except -1
    cdef int remove(self, Operation entry) except -1
    cdef Operation find(self, size_t context_id, long source, long tag)
    cdef Operation _look_up(self, size_t context_id, long source, long tag)
    cdef int _file(self, Operation entry) except -1
    cdef int _file_recent(self) except -1

@cython.final
cdef class Posted(MatchQueue):
    pass

@cython.final
cdef class Unexpected(MatchQueue):
    cdef dict heaps
    cdef dict returned
    cdef Py_ssize_t pushed

    cdef int put_back(self, Arrival arrival) except -1
