cimport cython

from actormpi.api.handle cimport Handle
from actormpi.base.operation cimport Operation
from actormpi.compat.objects cimport Object
from actormpi.compat.status cimport Status

@cython.final
cdef class Pending:
    cdef public Handle handle
    cdef public object then
    cdef public object raw
    cdef public Object subject
    cdef public object restart
    cdef public object query
    cdef public object on_cancel

    cpdef object complete(self, object status)
    cdef int describe(self, object status) except -1

cdef class Request(Object):
    cdef object _complete(self, object status, bint loads)

cpdef bint is_stranded(Operation operation) except -1
cpdef Pending pending(object handle, object then)
cpdef Request as_request(Pending started)
