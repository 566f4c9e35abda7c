cimport cython

from actormpi.base.operation cimport Operation
from actormpi.services.windows.actions cimport Action
from actormpi.services.windows.scalars cimport Scalars
from actormpi.services.windows.state cimport WindowState
from actormpi.services.windows.targets cimport RmaOp, TargetQueue

@cython.final
cdef class Origin:
    cdef WindowState window
    cdef object dtype
    cdef int code
    cdef Py_ssize_t itemsize
    cdef Scalars scalars
    cdef object fetched

    cdef Operation update(
        self, str call, Action action, object data, long rank, Py_ssize_t start, object out)
    cdef Operation get(self, Action action, long rank, Py_ssize_t start, object count, object out)
    cdef Operation swap(
        self, Action action, object value, object compare, long rank, Py_ssize_t start)
    cdef Operation transfer(
        self, str call, Action action, long rank, Py_ssize_t start, Py_ssize_t count,
        object operands, object result, bint lent)
    cdef object _array(self, object data, str name)
    cdef size_t _element(self, object value, str name) except 0
    cdef object _vector(self, Py_ssize_t count)
    cdef object _room(self, object out, object like, Py_ssize_t count)
    cdef Operation _update_one(
        self, str call, Action action, object value, size_t source, object operands, long rank,
        Py_ssize_t offset)
