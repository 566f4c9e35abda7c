from libc.stdint cimport uint32_t, uint64_t

cdef extern from *:
    enum:
        ACQUIRE "__ATOMIC_ACQUIRE"
        RELEASE "__ATOMIC_RELEASE"
        SEQUENTIAL "__ATOMIC_SEQ_CST"
    uint32_t atomic_load32 "__atomic_load_n"(uint32_t *, int)
    void atomic_store32 "__atomic_store_n"(uint32_t *, uint32_t, int)
    uint64_t atomic_load "__atomic_load_n"(uint64_t *, int)
    void atomic_store "__atomic_store_n"(uint64_t *, uint64_t, int)
    uint64_t atomic_add "__atomic_fetch_add"(uint64_t *, uint64_t, int)
    uint64_t atomic_swap "__atomic_exchange_n"(uint64_t *, uint64_t, int)
    bint atomic_compare_swap "__atomic_compare_exchange_n"(
        uint64_t *, uint64_t *, uint64_t, bint, int, int)
    void atomic_fence "__atomic_thread_fence"(int)
    void builtin_prefetch "__builtin_prefetch"(void *, int)

cdef extern from "<sched.h>":
    int sched_yield() nogil

cdef extern from "<pthread.h>":
    size_t pthread_self()

cdef extern from "<sys/uio.h>":
    struct iovec:
        void *iov_base
        size_t iov_len
    Py_ssize_t process_vm_readv(int, iovec *, unsigned long, iovec *, unsigned long, unsigned long)
    Py_ssize_t process_vm_writev(int, iovec *, unsigned long, iovec *, unsigned long, unsigned long)

cdef extern from "Python.h":
    ctypedef struct RawObject "PyObject":
        pass
    ctypedef enum PySendResult:
        PYGEN_RETURN
        PYGEN_ERROR
        PYGEN_NEXT
    ctypedef PySendResult (*sendfunc)(RawObject *, RawObject *, RawObject **) noexcept
    ctypedef RawObject *(*iternextfunc)(RawObject *) noexcept
    ctypedef struct PyAsyncMethods:
        sendfunc am_send
    ctypedef struct RawType "PyTypeObject":
        PyAsyncMethods *tp_as_async
        iternextfunc tp_iternext
    RawObject *PyExc_StopIteration
    PySendResult PyIter_Send(object, object, RawObject **) except PYGEN_ERROR
    RawObject *PyObject_CallOneArg(RawObject *, RawObject *)
    void PyErr_SetObject(RawObject *, RawObject *)
    void release_reference "Py_XDECREF"(RawObject *)
    void retain_reference "Py_INCREF"(RawObject *)

cdef unsigned int load32(size_t address) noexcept
cdef void store32(size_t address, unsigned int value) noexcept
cpdef size_t load(size_t address) noexcept
cpdef void store(size_t address, size_t value) noexcept
cpdef size_t add(size_t address, size_t delta) noexcept
cpdef size_t swap(size_t address, size_t value) noexcept
cpdef bint compare_swap(size_t address, size_t expected, size_t value) noexcept
cpdef void fence() noexcept
cdef void prefetch(size_t address) noexcept
cpdef void copy(size_t target, size_t source, Py_ssize_t nbytes) noexcept
cpdef bint copy_across(int pid, size_t here, size_t there, Py_ssize_t nbytes, bint outward) noexcept
cpdef long now() noexcept
cpdef void relinquish() noexcept
cdef size_t current_thread() noexcept
cpdef size_t bytes_address(bytes value) noexcept
cpdef bytes bytes_at(size_t address, Py_ssize_t nbytes)
cdef bytes blank_bytes(Py_ssize_t nbytes)

cdef class Mapping:
    cdef readonly size_t address
    cdef readonly Py_ssize_t nbytes
    cdef object __weakref__

ctypedef object (*stepfunc)(object)
cdef stepfunc _step, _collect
cdef bint _returned

cdef object resume(object coroutine)
cdef bint returned() noexcept
cdef void install_slots(object kind, stepfunc step, stepfunc collect) noexcept
cdef long as_integer(object value, str name, str error_class) except? -1
