cimport cython
from cpython.ref cimport Py_REFCNT

from actormpi.api.handle cimport Handle
from actormpi.services.windows.scalars cimport Scalars
from actormpi.base.operation cimport Operation
from actormpi.base.ops cimport Op
from actormpi.services.windows.actions cimport Action
from actormpi.services.windows.targets cimport TargetQueue, RmaOp
from actormpi.services.windows.state cimport WindowState

cdef class OneSided:
    cdef readonly object local
    cdef readonly long rank
    cdef readonly long size
    cdef WindowState _member
    cdef object _dtype
    cdef int _code
    cdef Py_ssize_t _itemsize
    cdef Scalars _scalars
    cdef object _fetched
    cdef Handle _spare
    cdef object __weakref__

    cdef object _request(self, Operation operation, str call)
    cdef long _target_of(self, object value) except? -2
    cdef Action _action(self, int verb, object op)
    cdef object _array(self, object data, str name)
    cdef size_t _element(self, object value, str name) except 0
    cdef object _vector(self, Py_ssize_t count)
    cdef object _room(self, object out, object like, Py_ssize_t count)
    cdef Operation _update(
        self, str call, Action action, object data, object target, object offset, object out)
    cdef Operation _update_one(
        self, str call, Action action, object value, size_t source, object operands, long rank,
        Py_ssize_t offset)
    cdef Operation _get(self, object target, object offset, object count, object out)
    cdef Operation _run(
        self, str call, TargetQueue lane, Action action, Py_ssize_t offset, Py_ssize_t count,
        object operands, object result, bint lent)
