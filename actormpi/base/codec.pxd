from actormpi.base.payload cimport Payload

cdef int SHAPED, DESCRIBED, SCALAR, PACKED, PICKLED, INTEGERS, FLOATS, BYTES
cdef int _INTEGER, _FLOAT
cdef object _pack, _unpack, _loads, _ndarray
cdef dict _ITEMSIZES

cpdef Payload encode(object value)
cdef bint has_rows(object value) noexcept
cdef Payload encode_row(Payload whole, Py_ssize_t index)
cpdef Payload allocate(int form, bytes meta, Py_ssize_t nbytes)
cdef size_t exact_room(int form, bytes meta, Py_ssize_t nbytes, object out) noexcept
cdef object read_simple(int form, size_t body, Py_ssize_t nbytes)
cpdef Payload aim(int form, bytes meta, Py_ssize_t nbytes, object out)
cpdef object decode(Payload payload)
cpdef Py_ssize_t element_count(int form, bytes meta, Py_ssize_t nbytes) except -1
cpdef tuple describe_array(int form, bytes meta, Py_ssize_t nbytes)
cdef Payload _labelled(Payload payload, int form, bytes meta)
cdef Payload _encode_array(object array, int code, str label)
cdef Payload _encode_pickled(object value)
cdef bint _is_atom(object value) except -1
cdef bint _is_plain(object value) except -1
