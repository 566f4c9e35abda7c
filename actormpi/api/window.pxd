cimport cython

from actormpi.api.collective cimport Collectives
from actormpi.api.handle cimport as_call
from actormpi.api.one_sided cimport OneSided
from actormpi.base.operation cimport DONE, Operation
from actormpi.services.windows.epochs cimport Access, Epoch, Exposure, Locking
from actormpi.services.windows.member cimport Member

cdef class Window(OneSided):
    cdef object _flush(self, str call, object target, bint local)
    cdef list _ranks_of(self, object group)
    cdef object _block(self, Epoch epoch, str call, list ranks)
