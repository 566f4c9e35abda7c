cimport cython

@cython.final
cdef class History:
    cdef dict texts
    cdef size_t[16] context_ids
    cdef long[16] tags
    cdef unsigned int[16] signatures
    cdef size_t count

    cdef void add(self, size_t context_id, long tag, unsigned int signature) noexcept
    cdef int explain(self, unsigned int signature, str text) except -1
