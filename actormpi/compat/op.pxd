cimport cython

from actormpi.compat.objects cimport Object
from actormpi.compat.specs cimport Span
from actormpi.compat.typemap cimport TypeMap

@cython.final
cdef class Reduction:
    cdef object binary
    cdef bint commute
    cdef object native
    cdef int code
    cdef object user
    cdef object on_objects
    cdef object on_pickles
    cdef TypeMap _typemap
    cdef tuple _chosen

    cdef tuple on(self, TypeMap typemap)

cdef class Op(Object):
    pass

cdef Reduction reduction_of(object op)
