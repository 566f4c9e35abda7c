cimport cython

from actormpi.transport.path_tuner cimport PathTuner

cdef int RING, CMA, MAPPED, TUNED
cdef Py_ssize_t EAGER_MAX_BYTES, SINGLE_COPY_MIN_BYTES, CHUNK_MIN_BYTES, CHUNK_MAX_BYTES
cdef Py_ssize_t RMA_CMA_MAX_BYTES

cpdef bint floods(Py_ssize_t nbytes, Py_ssize_t count) noexcept

@cython.final
cdef class PathPolicy:
    cdef int pinned
    cdef bint oversubscribed
    cdef dict tuners

    cpdef int choose_path(self, Py_ssize_t nbytes, Py_ssize_t array_nbytes, bint mapped, bint stored) noexcept
    cdef PathTuner tuner_for(self, Py_ssize_t nbytes, bint stored)
