from actormpi.compat.objects cimport Object

cdef class buffer:
    cdef readonly size_t address
    cdef readonly Py_ssize_t nbytes
    cdef readonly bint readonly
    cdef readonly object obj
    cdef object _lease
    cdef object _code

cdef class Exporting(Object):
    pass

cpdef buffer memory_of(object obj)
cpdef buffer memory_at(size_t address, Py_ssize_t nbytes, object obj)
cdef object rows_at(size_t address, Py_ssize_t rows, Py_ssize_t columns, object dtype, object owner)
cpdef void copy_runs(
    object runs, object origins, size_t address, size_t packed, Py_ssize_t nbytes, bint unpack)
