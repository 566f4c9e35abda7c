cimport cython

@cython.final
cdef class Scalars:
    cdef object dtype
    cdef bint integral
    cdef long lowest
    cdef long highest
    cdef int real_size
    cdef long integer
    cdef double real
    cdef float single
    cdef object latest
    cdef object converted

    cdef size_t address_of(self, object value) except 0
    cdef size_t _address_of_real(self, double real) noexcept
    cpdef object convert(self, object value)

cdef bint is_scalar(object value) except -1
