cimport cython

from actormpi.base.events cimport EventFd
from actormpi.transport.progress cimport Background, ProgressEngine
from actormpi.transport.waiters cimport ThreadWaiter

@cython.final
cdef class ProgressThread(Background):
    cdef ProgressEngine engine
    cdef object thread
    cdef EventFd event
    cdef bint stopping
    cdef long served
    cdef readonly long takeovers

    cdef void _await_neglect(self) noexcept nogil
