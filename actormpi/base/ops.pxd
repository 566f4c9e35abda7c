from actormpi.base.kernel cimport Kernel

cdef class Op:
    cdef readonly object fn
    cdef readonly bint commute
    cdef readonly bint elementwise
    cdef readonly bint inplace
    cdef readonly str name
    cdef readonly int code
    cdef readonly bint logical
    cdef dict _kernels
    cdef object _last_dtype
    cdef Kernel _last_kernel

    cpdef Kernel kernel(self, object dtype)
    cpdef object combine(self, object a, object b, object out=*)
    cdef int check(self, object value) except -1
    cdef bint is_leaf(self, object value) except -1
    cdef object elements(self, object value)
    cdef object columns(self, object value)
    cdef object alone(self, object value)
    cdef int _check_tree(self, object value) except -1
    cdef int _check_leaf(self, object leaf) except -1
    cdef Kernel _make_kernel(self, object dtype)
    cdef object _combine_leaves(self, object a, object b, object out)
    cdef object _combine_arrays(self, object a, object b, object out, str label)
    cdef object _combine_subclasses(self, object a, object b)
    cdef object _call(self, object a, object b)

cdef class _Predefined(Op):
    cdef str _kinds
    cdef object _numbers
    cdef object _arithmetic

cdef class _Locating(Op):
    pass

cpdef Op as_op(object op)
cpdef Op as_reduction(object op)
