cdef int MAX_DEPTH

cpdef bint is_container(object value) except -1
cpdef object children(object value)
cpdef object rebuild(object container, list values)
cdef int check_structure(object out, object value) except -1
cdef int check_depth(object value, int levels) except -1
