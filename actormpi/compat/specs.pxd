cimport cython

from actormpi.compat.memory cimport buffer
from actormpi.compat.objects cimport Object
from actormpi.compat.typemap cimport TypeMap

cdef object BYTES
cdef Py_ssize_t VIEW_MIN_BYTES

@cython.final
cdef class Span:
    cdef readonly object owner
    cdef readonly size_t address
    cdef readonly Py_ssize_t count
    cdef readonly Py_ssize_t nbytes
    cdef readonly TypeMap typemap
    cdef size_t start
    cdef Py_ssize_t room

    cpdef Span part(self, Py_ssize_t count, Py_ssize_t offset, TypeMap typemap)
    cdef Span checked(self, bint receiving)
    cdef object view(self, object dtype)
    cpdef object elements(self, object dtype)
    cpdef int check_same(self, Span other) except -1
    cdef bint is_vector(self) noexcept
    cdef int copy(self, size_t packed, Py_ssize_t nbytes, bint unpack) except -1
    cpdef object strided(self)
    cpdef object packed(self)
    cpdef object unpack(self, object data)

cpdef TypeMap type_of(object datatype)
cpdef bint in_place(object spec) except -1
cpdef Span whole(object obj, object datatype, bint writable)
cpdef Span parse(object spec, bint writable, Py_ssize_t blocks=*)
cpdef list parse_vector(object spec, bint writable, Py_ssize_t blocks)
cpdef list parse_general(object spec, bint writable, Py_ssize_t blocks)
