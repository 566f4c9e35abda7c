cimport cython

from actormpi.base.operation cimport Operation

@cython.final
cdef class Entry:
    cdef size_t context_id
    cdef long source
    cdef long tag
    cdef size_t order
    cdef Operation operation
    cdef Entry earlier
    cdef Entry later
    cdef Entry chain

@cython.final
cdef class Index:
    cdef list[Entry] table
    cdef Py_ssize_t queues
    cdef dict entries

    cdef Entry oldest(self, size_t context_id, long source, long tag)
    cdef int file(self, Operation operation, long source, long tag, size_t order) except -1
    cdef int remove(self, Operation operation) except -1
    cdef Py_ssize_t _place(self, size_t context_id, long source, long tag) noexcept
    cdef Entry _head(self, size_t context_id, long source, long tag)
    cdef int _link(self, Entry head) except -1
    cdef int _unlink(self, Entry head) except -1
