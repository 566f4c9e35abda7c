cpdef tuple dump(object value)
