# What native.py, lock.py and frame.py use of C: the compiler, libc, CPython and the wire header.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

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
    int sched_getcpu()

cdef extern from "<pthread.h>":
    size_t pthread_self() nogil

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
    int PyErr_SetInterruptEx(int)
    void *PyEval_SaveThread()
    void PyEval_RestoreThread(void *)
    PySendResult PyIter_Send(object, object, RawObject **) except PYGEN_ERROR
    RawObject *PyObject_CallOneArg(RawObject *, RawObject *)
    void PyErr_SetObject(RawObject *, RawObject *)
    void release_reference "Py_XDECREF"(RawObject *)
    void retain_reference "Py_INCREF"(RawObject *)

cdef packed struct Header:
    uint32_t sequence
    uint8_t kind
    uint8_t form
    uint16_t meta_size
    int32_t source
    int32_t dest
    uint64_t context_id
    int64_t tag
    uint32_t signature
    uint32_t ticket
    int64_t nbytes

ctypedef object (*stepfunc)(object)
