cimport cython

cdef int RAW

cdef class Pin:
    cpdef bint shut(self) except -1

@cython.final
cdef class Payload:
    cdef public int form
    cdef public bytes meta
    cdef readonly Py_ssize_t nbytes
    cdef readonly object owner
    cdef readonly bint borrowed
    cdef bint fresh
    cdef object filled
    cdef size_t address
    cdef bint indirect
    cdef Payload base
    cdef Py_ssize_t start
    cdef readonly list[Payload] parts
    cdef list starts
    cdef object stage
    cdef object access
    cdef object private
    cdef Py_ssize_t saved
    cdef list[Pin] pins
    cdef bint closing

    cpdef size_t locate(self, Py_ssize_t offset) except? 1
    cpdef Py_ssize_t run(self, Py_ssize_t offset) except -1
    cpdef int write(self, Py_ssize_t offset, size_t source, Py_ssize_t nbytes) except -1
    cpdef int read(self, size_t target) except -1
    cpdef Payload segment(self, Py_ssize_t start, Py_ssize_t nbytes)
    cpdef object pin(self, Py_ssize_t offset, Pin pin)
    cpdef int unpin(self, Py_ssize_t offset, Pin pin) except -1
    cpdef bint quiet(self) except -1
    cpdef bint release(self) except -1
    cpdef bint release_now(self) except -1
    cpdef bint privatize(self) except -1
    cdef bint _privatize(self, Py_ssize_t limit) except -1
    cdef int _read(self, size_t target, Py_ssize_t offset, Py_ssize_t stop) except -1
    cdef int _copy_range(self, Py_ssize_t start, object flat, bint store) except -1
    cdef bint is_staged(self, Py_ssize_t offset) except -1
    cdef Py_ssize_t _stage_start(self, Py_ssize_t offset) except -1
    cdef Py_ssize_t _scatter(self, Py_ssize_t offset, size_t source, Py_ssize_t nbytes) except -1
    cdef int _gather(self, Py_ssize_t start) except -1
    cdef Payload _holder(self, Py_ssize_t offset)
    cdef Py_ssize_t _part_at(self, Py_ssize_t offset) except -1

cpdef Payload of_memory(object owner, size_t address, Py_ssize_t nbytes)
cpdef Payload of_bytes(bytes value)
cpdef Payload of_array(object array, bint borrowed)
cpdef Payload of_function(object access, object dtype, tuple shape, bint borrowed)
cpdef Payload of_parts(list[Payload] parts)
