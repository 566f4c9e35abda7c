from actormpi.api.handle cimport Handle
from actormpi.api.messaging cimport Messaging as NativeComm
from actormpi.compat.messaging cimport Messaging
from actormpi.compat.moves cimport Starter
from actormpi.compat.op cimport Op, Reduction
from actormpi.compat.request cimport Pending, Request

cdef class Collectives(Messaging):
    cdef Pending _start(
        self, str call, Starter starter, object send, object receive, object op, object root)
    cdef object _wait(self, object start, tuple arguments)
    cdef object _fold(self, object start, object value, object op, tuple root)
