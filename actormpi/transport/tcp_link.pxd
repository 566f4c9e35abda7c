cimport cython

from actormpi.base.frame cimport Frame
from actormpi.transport.link cimport Stream
from actormpi.transport.tcp_records cimport RecordReader, RecordWriter, Scratch
from actormpi.transport.zmq_link cimport ZmqLink, ZmqReceiver

cdef class TcpReceiver

@cython.final
cdef class TcpLink(ZmqLink):
    cdef TcpReceiver streams_receiver
    cdef Py_ssize_t bytes_until_busy
    cdef bytes invitation
    cdef readonly object connection
    cdef readonly RecordWriter writer
    cdef readonly RecordReader reader
    cdef bint blocked
    cdef list unwritten

    cdef int _count(self, Py_ssize_t nbytes) except -1
    cdef int _note_blocking(self) except -1
    cdef bint serve(self) except -1

@cython.final
cdef class TcpReceiver(ZmqReceiver):
    cdef readonly object stream_listener
    cdef bint plaintext
    cdef Py_ssize_t busy_bytes
    cdef dict by_descriptor
    cdef Scratch sealed
    cdef Scratch opened
    cdef TcpLink current
    cdef TcpLink latest
    cdef size_t polls
    cdef int zmq_descriptor
    cdef object open_streams

    cdef bint _deliver_from(self, TcpLink link) except -1
