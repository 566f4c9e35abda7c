cpdef object view_of(object value)
cpdef str label_of(object value)
cpdef object restore(str label, object array)
cpdef bint is_bare(object value) except -1
cpdef bint is_mutable_array(object value) except -1
cpdef bint has_own_rules(object value) except -1
cpdef object reduction_of(object value)
