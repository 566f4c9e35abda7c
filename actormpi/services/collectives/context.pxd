cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context
from actormpi.services.collectives.mismatch cimport History
from actormpi.services.collectives.shared cimport SharedSegment

cdef int BROADCAST, REDUCTION, IN_ORDER, DOUBLING, RING, ALL_BY_TREE, ALL_IN_ORDER, SCAN, EXSCAN
cdef int FAN_IN, ALL_AT_ONE
cdef int ISEND, SEND, RECV_REDUCE

@cython.final
cdef class Plan:
    cdef readonly long parent
    cdef readonly list children
    cdef readonly list above
    cdef readonly list peers
    cdef list[int] steps
    cdef bint yields
    cdef bint cuts

@cython.final
cdef class CollectiveContext:
    cdef readonly Actor actor
    cdef readonly Context context
    cdef readonly object settings
    cdef readonly object layouts
    cdef readonly object errors
    cdef History history
    cdef dict early
    cdef size_t seed
    cdef readonly Py_ssize_t segment_size
    cdef readonly bint cuts
    cdef readonly Py_ssize_t max_sends
    cdef readonly Py_ssize_t max_receives
    cdef readonly bint synchronous
    cdef readonly bint any_order
    cdef readonly Py_ssize_t ring_from
    cdef Py_ssize_t halving_from
    cdef Py_ssize_t ring_block
    cdef dict plans
    cdef list ranks
    cdef object known_layout
    cdef bint one_host
    cdef bint may_be_flat
    cdef readonly SharedSegment segment
    cdef long busy_tag

    cdef list everyone(self)
    cpdef object layout(self)
    cdef bint on_one_host(self) except -1
    cdef bint is_flat(self) except -1
    cpdef Plan plan(self, int purpose, long root)
    cdef Plan _make_plan(self, int purpose, long root)
