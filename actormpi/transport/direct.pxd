cimport cython

from actormpi.base.frame cimport Frame
from actormpi.base.native cimport Mapping
from actormpi.base.payload cimport Payload
from actormpi.transport.link cimport Stream, Transfer
from actormpi.transport.path_tuner cimport TimedTransfer, PathTuner
from actormpi.transport.shm cimport ShmLink

cdef class DirectLink

@cython.final
cdef class Copy(TimedTransfer):
    cdef DirectLink link
    cdef size_t slot
    cdef Py_ssize_t index
    cdef Py_ssize_t chunk
    cdef size_t total
    cdef Payload payload
    cdef Stream stream
    cdef Frame offer
    cdef size_t here
    cdef size_t there
    cdef size_t mapped
    cdef bint from_front
    cdef bint active
    cdef bint over
    cdef Py_ssize_t delivered

    cdef void cut(self, bint shared) noexcept
    cdef bint advance(self) except -1
    cdef bint _copy_chunk(self, size_t word) except -1
    cdef int _conclude(self, size_t word) except -1
    cdef int _deliver(self, Py_ssize_t offset, size_t body, Py_ssize_t nbytes) except -1
    cdef bint _settled(self, size_t word) noexcept

@cython.final
cdef class DirectLink(ShmLink):
    cdef Mapping memory
    cdef bytes cookie
    cdef size_t mine
    cdef size_t theirs
    cdef bint lower
    cdef int pid
    cdef readonly dict tuners
    cdef long verified
    cdef size_t generation
    cdef list outgoing
    cdef list[Copy] copies
    cdef list shared
    cdef list[Mapping] arenas
    cdef list origins

    cdef PathTuner _tuner_for(self, Py_ssize_t nbytes, bint stored)
    cdef bint copy_by_kernel(self, size_t here, size_t there, Py_ssize_t nbytes, bint outward) except -1
    cdef int start(self, Copy transfer) except -1
    cdef Copy _new_copy(self, size_t board, long origin, unsigned int ticket, Py_ssize_t nbytes)
