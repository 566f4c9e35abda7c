from actormpi.base.lock cimport Lock
from actormpi.base.operation cimport Operation
from actormpi.base.ops cimport Op
from actormpi.services.windows.actions cimport Action
from actormpi.services.windows.origin cimport Origin
from actormpi.services.windows.state cimport WindowState

cdef class OneSided:
    cdef readonly object local
    cdef readonly long rank
    cdef readonly long size
    cdef WindowState _window
    cdef Origin _origin
    cdef Lock _lock
    cdef object __weakref__

    cdef object _update(
        self, str call, int verb, object op, object data, object target, object offset, object out)
    cdef long _target_of(self, object value) except? -2
    cdef Operation _transfer(
        self, str call, int verb, int op_code, int element, long rank, Py_ssize_t offset,
        Py_ssize_t nbytes, object operands, object result)
