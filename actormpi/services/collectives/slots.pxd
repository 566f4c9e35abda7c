cimport cython

from actormpi.base.payload cimport Payload
from actormpi.services.collectives.collective cimport Collective, Driver, Piece

@cython.final
cdef class Slots(Driver):
    cdef list sources
    cdef Payload own
    cdef list local
    cdef list entries
    cdef Py_ssize_t over
    cdef bint flat
    cdef Py_ssize_t filled

    cdef object next_out(self)
    cdef int hold(self, Collective collective, Payload payload) except -1
    cdef Piece missing(self)
    cdef Py_ssize_t _elements_of(self, object entry) except -1
    cdef list results(self)

cdef Slots slots_in(Collective collective, object out, list sources)
