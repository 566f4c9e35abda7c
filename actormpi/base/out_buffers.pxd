cpdef object check_out(object out, bint placeholders=*)
cpdef object fit(object memory, object dtype, tuple shape)
cpdef object filled_part(object out, object memory, object view)
cpdef object fill(object out, object value, list copies=*)
cpdef bint copy_some(list copies) except -1
cpdef bint overlaps(object a, object b) except -1
cpdef bint is_same_memory(object a, object b) except -1
