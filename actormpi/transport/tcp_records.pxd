cimport cython

from actormpi.base.frame cimport Frame
from actormpi.base.payload cimport Payload
from actormpi.transport.link cimport Link
from actormpi.transport.sealing cimport Cipher

cdef Py_ssize_t SEALED_BODY_MAX_BYTES, PLAIN_BODY_MAX_BYTES

@cython.final
cdef class Scratch:
    cdef object array
    cdef size_t address

@cython.final
cdef class RecordWriter:
    cdef int fd
    cdef readonly Cipher cipher
    cdef Scratch sealed
    cdef Scratch batch
    cdef object lengths
    cdef Py_ssize_t batched
    cdef readonly bytes unsent
    cdef Py_ssize_t unsent_from
    cdef readonly bint broken
    cdef readonly size_t records

    cpdef bint add(self, Frame frame) except -1
    cpdef bint write_chunk(self, Frame frame) except -1
    cpdef int flush(self) except -1
    cpdef int resume(self) except -1
    cdef bint _make_room(self, Py_ssize_t nbytes) except -1
    cdef int _write_record(self, size_t body, Py_ssize_t body_bytes) except -1
    cdef size_t _seal(self, size_t text, Py_ssize_t nbytes, size_t target) except 0

@cython.final
cdef class RecordReader:
    cdef int fd
    cdef Link link
    cdef readonly Cipher cipher
    cdef Scratch opened
    cdef Scratch buffer
    cdef size_t start
    cdef size_t filled
    cdef bytes lengths
    cdef size_t cursor
    cdef size_t end
    cdef Py_ssize_t body_bytes
    cdef Frame data
    cdef readonly size_t bytes_in_place

    cpdef Py_ssize_t read(self) except -2
    cpdef bint deliver(self) except -1
    cdef bint _open_record(self) except -1
    cdef bint _deliver_sealed_body(self) except -1
    cdef bint _deliver_plain_body(self) except -1
    cdef size_t _place(self) except? 1
    cdef int _deliver_part(self, size_t body, Py_ssize_t nbytes) except -1
    cdef int _compact(self) except -1
