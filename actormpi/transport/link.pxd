from actormpi.base.frame cimport Frame
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload, Pin
from actormpi.transport.reactor cimport Reactor

cdef class Poller
cdef class Link(Poller)

cdef class Hub:
    cdef readonly Reactor reactor
    cdef readonly bint delivering
    cdef public bint oversubscribed
    cdef public bint throttled
    cdef public bint batching
    cdef size_t next_line

    cpdef int receive(self, Link link, Frame frame) except -1
    cpdef int lose(self, Link link, str reason) except -1
    cdef Payload destination(self, Link link, Frame frame)
    cpdef int reject(self, Link link, str fault) except -1
    cpdef int schedule_poll(self) except -1
    cpdef int sleep_until(self, long time) except -1

cdef class Poller:
    cpdef bint poll(self) except -1
    cpdef int arm(self) except -1

cdef class Transfer(Pin):
    cdef bint direct

    cdef int arrived(self) except -1
    cdef int begin(self) except -1
    cdef int end(self) except -1

cdef class Stream(Operation):
    cdef Transfer transfer
    cdef readonly Payload payload
    cdef readonly long origin
    cdef readonly long dest
    cdef readonly unsigned int ticket
    cdef readonly Py_ssize_t offset
    cdef readonly Py_ssize_t end

cdef class Link(Poller):
    cdef readonly Hub hub
    cdef readonly object ranks
    cdef readonly long first
    cdef readonly long stop
    cdef public Py_ssize_t whole_limit
    cdef public Py_ssize_t eager_limit
    cdef public Py_ssize_t chunk_limit
    cdef bint remote
    cdef readonly bint dead
    cdef readonly bint pending
    cdef public bint unflushed
    cdef readonly object backlog
    cdef bint copying
    cdef bint queued
    cdef object streams
    cdef Py_ssize_t streak

    cpdef bint put(self, Frame frame) except -1
    cpdef bint put_chunk(self, Frame frame, Stream stream) except -1
    cpdef int end_stream(self, Stream stream) except -1
    cdef int prepare_rts(self, Stream stream) except -1
    cdef Transfer fetch(self, Frame rts, Payload target)
    cpdef int flush(self) except -1
    cdef bint shares_core(self, int core, long time) noexcept
    cpdef bint share(self, size_t address) except -1
    cpdef size_t mapped(self, size_t address, Py_ssize_t nbytes) except? 1
    cpdef bint reachable(self) except -1
    cdef bint copy_cma(self, size_t here, size_t there, Py_ssize_t nbytes, bint outward) except -1
    cpdef bint send(self, Frame frame) except -1
    cpdef int queue(self, Frame frame, Operation waiting) except -1
    cpdef int stream(self, Stream stream) except -1
    cpdef bint pump(self) except -1
    cdef bint _pump_backlog(self) except -1
    cdef bint _pump_stream(self) except -1

cdef class LocalLink(Link):
    pass
