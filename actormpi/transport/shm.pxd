from actormpi.base.frame cimport DATA, Frame
from actormpi.base.native cimport Mapping, now
from actormpi.transport.link cimport Hub, Link
from actormpi.transport.ring cimport Ring, footprint

cdef long blend_cost(long cost, long nanoseconds, Py_ssize_t nbytes) except -1

cdef class ShmLink(Link):
    cdef Ring inbound
    cdef Ring outbound
    cdef object socket
    cdef long ring_cost

    cdef int wake_peer(self) except -1
    cdef int wake_sleeper(self) except -1
    cdef bint read_socket(self) except -1
