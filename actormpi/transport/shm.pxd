from actormpi.base.frame cimport Frame
from actormpi.base.native cimport Mapping
from actormpi.transport.link cimport Hub, Link
from actormpi.transport.ring cimport Ring

cdef class ShmLink(Link):
    cdef Ring inbound
    cdef Ring outbound
    cdef object socket
    cdef int fd

    cdef int wake_peer(self) except -1
    cdef int wake_sleeper(self) except -1
    cdef bint read_socket(self) except -1
