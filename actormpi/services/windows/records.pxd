cimport cython

from actormpi.base.operation cimport Operation
from actormpi.services.windows.actions cimport Action
from actormpi.services.windows.targets cimport RmaOp

cdef Py_ssize_t HEADER, BATCHED_MAX_BYTES, BATCH_BYTES, PIECE_BYTES
cdef long ORDER, REPLY

cdef Py_ssize_t padded(Py_ssize_t nbytes) noexcept
cdef size_t label(Action action, Py_ssize_t count) noexcept
cdef Py_ssize_t count_in(size_t record) noexcept
cdef Py_ssize_t code_in(size_t record) noexcept
cdef bytes header(Action action, Py_ssize_t offset, Py_ssize_t count)

@cython.final
cdef class Batch(Operation):
    cdef bytes buffer
    cdef size_t address
    cdef Py_ssize_t used
    cdef Py_ssize_t fetched
    cdef int access
    cdef Py_ssize_t serial
    cdef list[RmaOp] ops

    cdef size_t append(
        self, Action action, Py_ssize_t offset, Py_ssize_t count,
        Py_ssize_t itemsize) except 0
    cdef int deliver(self, size_t results) except -1
