cimport cython

@cython.final
cdef class History:
    cdef dict texts
    cdef unsigned int[16] explained
    cdef size_t[16] context_ids
    cdef long[16] tags
    cdef unsigned int[16] signatures
    cdef size_t count

    cdef void add(self, size_t context_id, long tag, unsigned int signature) noexcept
    cdef bint is_explained(self, unsigned int signature) except -1
    cdef int explain(self, unsigned int signature, str text) except -1
