cdef class Operation:
    cdef readonly bint finished
    cdef public bint abandoned
    cdef readonly object error
    cdef readonly Operation listener
    cdef list[Operation] listeners
    cdef public dict unretrieved
    cdef readonly size_t context_id
    cdef readonly long source
    cdef readonly long tag
    cdef Py_ssize_t slot

    cpdef int finish(self) except -1
    cpdef int fail(self, object error) except -1
    cpdef int listen(self, Operation listener) except -1
    cpdef int unlisten(self, Operation listener) except -1
    cpdef int notify(self, Operation operation) except -1
    cdef object step(self)
    cpdef object outcome(self)
    cdef object collect(self)
    cdef int mark_seen(self) except -1
    cpdef bint abandon(self, bint plain) except -1
    cpdef bint held(self) except -1

cdef Operation DONE
