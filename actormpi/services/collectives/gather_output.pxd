cimport cython

from actormpi.base.payload cimport Payload
from actormpi.services.collectives.collective cimport Collective, Output, CollectiveRecv

@cython.final
cdef class GatherOutput(Output):
    cdef object out
    cdef list sources
    cdef Payload own
    cdef list local
    cdef list[Payload] in_the_way
    cdef list entries
    cdef Py_ssize_t arrived
    cdef bint end_to_end
    cdef Py_ssize_t row_nbytes
    cdef Py_ssize_t rows_filled
    cdef object late_out
    cdef Py_ssize_t late_from

    cdef bint is_sequential(self) noexcept
    cdef object next_out(self)
    cdef int hold(self, Collective collective, Payload payload) except -1
    cdef CollectiveRecv missing(self)
    cdef int _count_rows(self, object entry) except -1
    cdef list results(self, list copies)

cdef GatherOutput output_in(Collective collective, object out, list sources, object own, bint same)
cdef bint make_way(Collective collective, list[Payload] payloads) except -1
cdef object take(Collective collective, Payload payload, object out, long source)
