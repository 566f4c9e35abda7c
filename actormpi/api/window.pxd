cimport cython

from actormpi.actor.context cimport SessionState
from actormpi.api.collectives cimport _Collectives
from actormpi.api.one_sided cimport OneSided
from actormpi.base.operation cimport Operation
from actormpi.services.windows.epochs cimport Access, Epoch, Exposure, Locking

@cython.final
cdef class Block:
    cdef Epoch epoch
    cdef object group

    cdef object _enter(self)
    cdef object _exit(self, object error)

cdef class Window(OneSided):
    cdef dict _blocks
    cdef object _everyone
    cdef object _membership

    cdef object _flush(self, str call, object target, bint local)
    cdef list _ranks_of(self, object group)
    cdef Block _group_block(self, object kind, str call, object group)
