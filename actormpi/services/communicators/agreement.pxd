cimport cython

from actormpi.base.operation cimport Operation

@cython.final
cdef class Agreement(Operation):
    cdef object actor
    cdef object context
    cdef object members
    cdef dict departed
    cdef long rank
    cdef str call
    cdef object vote
    cdef object propose
    cdef tuple key
    cdef object proposal
    cdef long proposer
    cdef long leader
    cdef dict votes
    cdef set missing

    cdef int review(self) except -1
    cdef int hear(self, object source, int step, object value) except -1
    cdef int _conclude(self, object proposal, bytes skipped) except -1
    cdef int _lead(self) except -1
    cdef bint _has_left(self, long rank) except -1
    cdef int _tell(self, object ranks, int step, object value) except -1
