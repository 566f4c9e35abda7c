cimport cython

from actormpi.api.handle cimport Handle
from actormpi.api.one_sided cimport OneSided as NativeWindow
from actormpi.api.window cimport Block
from actormpi.base.operation cimport Operation
from actormpi.compat.memory cimport Exporting
from actormpi.compat.objects cimport Object, State
from actormpi.compat.op cimport Reduction
from actormpi.compat.request cimport Request
from actormpi.compat.specs cimport Span

@cython.final
cdef class WinState(State):
    cdef public NativeWindow native
    cdef public list units
    cdef public object parts
    cdef public object memory
    cdef public int flavor
    cdef public object group
    cdef public object storage
    cdef public dict epochs

cdef class OneSided(Exporting):
    cdef Operation _start(
        self, str call, int verb, object op, Span origin, Span result, object rank, object target)
    cdef Operation _transfer(
        self, WinState state, str call, int verb, int op_code, int element, long rank, Span there,
        Span origin, Span result)
    cdef Request _request(self, str call, Operation operation)
    cdef object _finish(self, object started)
