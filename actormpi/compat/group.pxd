cimport cython

from actormpi.api.group cimport Group as Ranks
from actormpi.compat.objects cimport Object

@cython.final
cdef class Members:
    cdef readonly Ranks ranks
    cdef readonly object session

cdef class Group(Object):
    pass

cpdef Group group_of(object kind, Ranks ranks, object session)
