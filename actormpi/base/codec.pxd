from actormpi.base.arrays cimport (
    array_nbytes, array_ndim, dtype_code, empty_vector, is_contiguous, is_fortran,
    array_address, is_like, packed_shape, room_for, vector_code,
)
from actormpi.base.frame cimport META_LIMIT
from actormpi.base.native cimport blank_bytes
from actormpi.base.payload cimport RAW, Payload, of_array, of_bytes, of_memory, of_parts
from actormpi.base.pickling cimport dump

cdef int SHAPED, DESCRIBED, SCALAR, PACKED, PICKLED, BYTES

cpdef Payload encode(object value)
cpdef Payload allocate(int form, bytes meta, Py_ssize_t nbytes)
cdef size_t exact_room(int form, bytes meta, Py_ssize_t nbytes, object out) noexcept
cpdef Payload aim(int form, bytes meta, Py_ssize_t nbytes, object out)
cpdef object decode(Payload payload)
cpdef Py_ssize_t element_count(int form, bytes meta, Py_ssize_t nbytes) except -1
cpdef tuple describe_array(int form, bytes meta, Py_ssize_t nbytes)
cdef Payload _labelled(Payload payload, int form, bytes meta)
cdef Payload _encode_array(object array, int code)
cdef Payload _encode_pickled(object value)
cdef bint _is_atom(object value) except -1
cdef bint _is_plain(object value) except -1
