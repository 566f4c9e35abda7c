cpdef object children(object value)
cpdef object rebuild(object nest, list values)
cpdef object outs_of(object out, object nest)
cdef int DEEPEST
cdef int check_depth(object value, int room) except -1
