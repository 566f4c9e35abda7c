from actormpi.base.c_api cimport stepfunc

cdef unsigned int load32(size_t address) noexcept
cdef void store32(size_t address, unsigned int value) noexcept
cpdef size_t load(size_t address) noexcept
cpdef void store(size_t address, size_t value) noexcept
cpdef size_t add(size_t address, size_t delta) noexcept
cpdef size_t swap(size_t address, size_t value) noexcept
cpdef bint compare_swap(size_t address, size_t expected, size_t value) noexcept
cpdef void fence() noexcept
cdef void prefetch(size_t address) noexcept
cdef void preload(size_t address) noexcept
cpdef void copy(size_t target, size_t source, Py_ssize_t nbytes) noexcept
cpdef bint copy_across(int pid, size_t here, size_t there, Py_ssize_t nbytes, bint outward) noexcept
cpdef long now() noexcept nogil
cpdef void relinquish() noexcept nogil
cpdef int current_core() noexcept
cdef size_t current_thread() noexcept
cpdef size_t bytes_address(bytes value) noexcept
cpdef bytes bytes_at(size_t address, Py_ssize_t nbytes)
cdef bytes blank_bytes(Py_ssize_t nbytes)

cdef size_t _background_thread

cdef void share_gil(bint shared) noexcept
cdef size_t release_gil(Py_ssize_t nbytes) noexcept
cdef void restore_gil(size_t state) noexcept
cdef int check_signals() except -1

cdef class Mapping:
    cdef readonly size_t address
    cdef readonly Py_ssize_t nbytes
    cdef object __weakref__

cdef stepfunc _step, _collect
cdef bint _returned

cdef object resume(object coroutine)
cdef bint returned() noexcept
cdef void install_slots(object kind, stepfunc step, stepfunc collect) noexcept
cpdef long as_integer(object value, str name, str error_class) except? -1
