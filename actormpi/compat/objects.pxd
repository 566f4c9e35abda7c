cdef class State:
    cdef public object name
    cdef public object attributes
    cdef public object errhandler

cdef class Object:
    cdef public object _state
    cdef object __weakref__

    cpdef object _live(self)
