cimport cython

from actormpi.base.arena_file cimport ArenaFile
from actormpi.base.frame cimport Frame
from actormpi.base.native cimport Mapping
from actormpi.base.payload cimport Payload
from actormpi.transport.link cimport Stream, Transfer
from actormpi.transport.path_tuner cimport PathTuner
from actormpi.transport.policy cimport PathPolicy
from actormpi.transport.shm cimport ShmLink

cdef class DirectLink

@cython.final
cdef class Timer(Transfer):
    cdef PathTuner tuner
    cdef Py_ssize_t nbytes
    cdef long began

@cython.final
cdef class Copy(Transfer):
    cdef DirectLink link
    cdef Timer timer
    cdef Py_ssize_t nbytes
    cdef size_t slot
    cdef Py_ssize_t index
    cdef Py_ssize_t chunk
    cdef size_t total
    cdef Payload payload
    cdef Stream stream
    cdef Frame rts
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
    cdef PathPolicy policy
    cdef readonly size_t[3] copied
    cdef bytes cookie
    cdef size_t mine
    cdef size_t theirs
    cdef bint lower
    cdef int pid
    cdef long verified
    cdef size_t generation
    cdef list outgoing
    cdef list[Copy] copies
    cdef ArenaFile my_arenas
    cdef ArenaFile their_arenas

    cdef size_t try_mapped(self, size_t address, Py_ssize_t nbytes) except? 1
    cdef bint _may_copy(self, Py_ssize_t nbytes) noexcept
    cdef int start(self, Copy transfer) except -1
    cdef Copy _new_copy(self, size_t board, long origin, unsigned int ticket, Py_ssize_t nbytes)
