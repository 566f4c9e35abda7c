cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context
from actormpi.actor.receive cimport Receive
from actormpi.base.frame cimport Frame
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.windows.actions cimport Action
from actormpi.services.windows.directory cimport Directory
from actormpi.services.windows.staging cimport Stager
from actormpi.services.windows.targets cimport TargetQueue, RmaOp
from actormpi.services.windows.records cimport Batch
from actormpi.transport.link cimport Link

@cython.final
cdef class PendingReply(Receive):
    cdef Operation entry
    cdef Operation send
    cdef bint last

@cython.final
cdef class RemoteTarget(TargetQueue):
    cdef Actor actor
    cdef Link link
    cdef size_t guard
    cdef Stager stager
    cdef object express
    cdef Batch express_tail
    cdef Batch queue_tail
    cdef object replies
    cdef bint congested
    cdef object index
    cdef size_t index_address

    cdef bint _copy_by_cma(
        self, Action action, Py_ssize_t start, Py_ssize_t nbytes, size_t here) except -1
    cdef bint _merge(
        self, Action action, Py_ssize_t offset, Py_ssize_t count, size_t source) except -1
    cdef size_t _index_slot(self, Py_ssize_t offset) except 0
    cdef Batch _batch_for(self, Action action, Py_ssize_t offset, Py_ssize_t count)
    cdef int _take_replies(self) except -1
    cdef bint _send_next(self) except -1
    cdef int _send_piece(self, RmaOp rma) except -1
    cdef int _send(self, Operation entry, Payload order, Payload reply, bint last) except -1
