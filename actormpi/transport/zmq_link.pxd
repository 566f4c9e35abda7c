cimport cython

from actormpi.base.events cimport Epoll
from actormpi.base.frame cimport Frame
from actormpi.base.payload cimport Payload, Pin
from actormpi.transport.link cimport Hub, Link, Stream

cdef size_t FIRST, BODY, ACK_NOW, INVITE, SWITCH

cdef class ZmqReceiver

@cython.final
cdef class ZeroCopyPin(Pin):
    cdef Payload payload
    cdef Py_ssize_t offset
    cdef object view

cdef class ZmqLink(Link):
    cdef readonly ZmqReceiver receiver
    cdef object peer
    cdef readonly object caller
    cdef object batch
    cdef size_t batch_address
    cdef Py_ssize_t batched
    cdef readonly size_t sent
    cdef readonly size_t acknowledged
    cdef size_t received
    cdef size_t reported
    cdef bint starting
    cdef object awaiting_ack
    cdef long last_message
    cdef bint draining

    cdef int take_signal(self, size_t flags, bytes content) except -1
    cdef bint has_more(self) except -1
    cdef bint _has_room(self) except -1
    cdef size_t _reserve(self, Py_ssize_t nbytes) except 0
    cdef bint _needs_ack(self, Stream stream) except -1
    cdef int _transmit(self, size_t flags, object part, bint copy_part) except -1
    cdef int _take_prefix(self, size_t address, size_t nbytes) except -1

cdef class ZmqReceiver:
    cdef Hub hub
    cdef long rank
    cdef readonly object monitor
    cdef dict ending
    cdef object listener
    cdef dict links
    cdef ZmqLink poller
    cdef readonly long messages
    cdef bint drained
    cdef Epoll epoll
    cdef object buffer
    cdef ZmqLink sender
    cdef size_t cursor
    cdef size_t end
    cdef object body

    cdef int remove(self, ZmqLink link) except -1
    cdef bint poll(self) except -1
    cdef int leave_core_to_io_thread(self, Py_ssize_t nbytes) except -1
    cdef bint _has_message(self) except -1
    cdef int _take_message(self) except -1
    cdef int _deliver(self) except -1
    cdef bint _lose_one(self, bint waiting) except -1
