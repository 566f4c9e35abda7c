cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context
from actormpi.actor.receive cimport Receive
from actormpi.base.frame cimport Frame
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.windows.actions cimport Action
from actormpi.services.windows.targets cimport TargetQueue, RmaOp
from actormpi.services.windows.records cimport Batch
from actormpi.transport.direct cimport DirectLink

@cython.final
cdef class PendingReply(Receive):
    cdef Operation entry
    cdef Operation send
    cdef bint last

@cython.final
cdef class RemoteTarget(TargetQueue):
    cdef Actor actor
    cdef DirectLink neighbour
    cdef object express
    cdef Batch express_tail
    cdef Batch queue_tail
    cdef object flights
    cdef bint congested
    cdef size_t serial
    cdef object index
    cdef size_t index_address

    cdef bint _merge(
        self, Action action, Py_ssize_t offset, Py_ssize_t count, size_t source) except -1
    cdef size_t _index_slot(self, Py_ssize_t offset) except 0
    cdef Batch _batch_for(self, Action action, Py_ssize_t offset, Py_ssize_t count)
    cdef int _land(self) except -1
    cdef bint _launch_next(self) except -1
    cdef int _launch_piece(self, RmaOp rma) except -1
    cdef int _launch(self, Operation entry, Payload order, Payload reply, bint last) except -1
