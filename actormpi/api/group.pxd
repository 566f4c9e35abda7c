cimport cython

cpdef object integer(object value, str name, str error_class)
cpdef list integers(object values, str name, str error_class)
cpdef list ranks_below(long size, object values, str name)
cpdef tuple as_dims(object dims, long size)
cpdef tuple as_flags(object values, tuple dims, str name)

@cython.final
cdef class Group:
    cdef readonly object _members

cdef Group group_of(object members)
cdef object members_of(object group)
