cpdef int dtype_code(object value) noexcept
cdef int vector_code(object value) noexcept
cdef size_t room_for(object value, int code, bytes shape, Py_ssize_t nbytes) noexcept
cdef bint is_like(object value, int code, bytes shape, Py_ssize_t nbytes) noexcept
cpdef bint is_contiguous(object array) noexcept
cdef bint is_writable_array(object value) noexcept
cdef int array_ndim(object array) noexcept
cpdef size_t array_address(object array) noexcept
cpdef Py_ssize_t array_nbytes(object array) noexcept
cdef bytes packed_shape(object array)
cdef object item_at(object values, Py_ssize_t index)
cdef object empty_vector(int code, Py_ssize_t count)
cpdef object array_at(size_t address, Py_ssize_t count, object dtype, object owner)
cdef bint is_fortran(object array) noexcept
cdef object empty_like(object array)
cdef object numbers_in(list values)
cdef list list_of(object array)
cdef int copy_elements(object target, object source) except -1
cdef bint is_c_ordered(object array) noexcept
cdef bint alike(object a, object b) noexcept
cdef object dtype_of(object array)
cdef size_t fingerprint(object array) except? 0
cdef size_t array_start(object array) noexcept
cdef size_t array_end(object array) noexcept
cdef object make_writable(object array)
cdef bint is_read_only_capsule(object capsule) except -1
