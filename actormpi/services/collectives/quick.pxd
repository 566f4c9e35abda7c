cimport cython

from actormpi.base.frame cimport Frame
from actormpi.base.kernel cimport Kernel
from actormpi.base.ops cimport Op
from actormpi.base.payload cimport Payload
from actormpi.services.collectives.broadcast cimport Opening
from actormpi.services.collectives.collective cimport Collective, Driver
from actormpi.services.collectives.context cimport Plan, CollectiveContext

cdef class Walk(Driver):
    cdef list[int] steps
    cdef Py_ssize_t position
    cdef bint folds
    cdef bint left

    cdef int offer(self, Collective collective, long dest) except -1

@cython.final
cdef class Tally(Walk):
    cdef Op op
    cdef object total
    cdef bint yields

    cdef int _fold(self, object other) except -1

@cython.final
cdef class Script(Walk):
    cdef Kernel kernel
    cdef Payload buffer
    cdef Py_ssize_t capacity
    cdef bint infallible

@cython.final
cdef class Arriving(Opening):
    cdef Plan plan

cdef Script _script(Collective collective, Plan plan, Py_ssize_t nbytes)
cdef bint _reduces(Collective collective, int purpose, object data, object out) except -1
