cimport cython

from actormpi.actor.context cimport Context
from actormpi.actor.receive cimport Receive
from actormpi.actor.routine cimport Event, Routine
from actormpi.base.frame cimport Frame
from actormpi.base.operation cimport Operation
from actormpi.base.ops cimport Op
from actormpi.base.payload cimport Payload
from actormpi.services.collectives.context cimport CollectiveContext
from actormpi.services.collectives.mismatch cimport History
from actormpi.services.collectives.shared cimport Participant

cdef Py_ssize_t INLINE_COPY_BYTES

cdef class Collective

cdef class CollectiveRecv(Receive):
    cdef bint lent

    cdef int check(self, Frame frame, Py_ssize_t nbytes) except -1
    cdef int land(self, int form, bytes meta, Py_ssize_t nbytes, Payload held) except -1
    cdef int compute(self) except -1
    cpdef object result(self)

cdef class Output:
    cdef int abandon(self) except -1

@cython.final
cdef class Collective(Participant):
    cdef readonly CollectiveContext coll
    cdef readonly int kind
    cdef readonly long root
    cdef readonly Op op
    cdef public unsigned int common
    cdef public object subject
    cdef public object dependents
    cdef readonly list[Operation] sends
    cdef list[CollectiveRecv] receives
    cdef CollectiveRecv latest
    cdef Output output
    cdef Py_ssize_t tracked
    cdef public object remote_error
    cdef public object notice
    cdef public bint settled

    cpdef int sign(self, size_t fact) noexcept
    cpdef Payload encode(self, object value)
    cpdef Operation send(self, long dest, Payload payload, bint synchronous=*)
    cdef bint floods(self, Payload payload, Py_ssize_t count) except -1
    cpdef CollectiveRecv receive(self, long source, object out=*)
    cdef CollectiveRecv receive_into(self, long source, Payload payload)
    cdef CollectiveRecv post(self, CollectiveRecv recv, long source)
    cdef Operation yield_if_overdue(self, Operation operation)
    cdef object sent(self)
    cpdef object drain(self)
    cdef CollectiveRecv copy(self, Payload payload, object out, long source=*)
    cdef bint use_segment(self) except -1
    cdef size_t others(self) noexcept
    cdef object conclude(self, object value)
    cdef int _track(self, CollectiveRecv recv) except -1
    cdef int _prune(self) except -1

cpdef Collective begin(
    CollectiveContext coll, int kind, object algorithm, object data, object out, long root=*, Op op=*)
cdef unsigned int extended(unsigned int signature, size_t fact) noexcept
cdef int transcribe(Payload source, Payload target) except -1
cdef bint copy_at_once(Payload payload, object out) except -1
cdef bint has_room(object window, Py_ssize_t limit) except -1
