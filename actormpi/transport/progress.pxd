cimport cython

from actormpi.base.frame cimport Frame
from actormpi.base.lock cimport Lock
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.transport.link cimport Hub, Link, Poller

cdef int MOVED, POLLING, ASLEEP
cdef long TICK_INTERVAL_NS

cdef class Client:
    cdef int deliver(self, Frame frame) except -1
    cdef Payload destination(self, Frame frame)
    cdef int stall(self) except -1
    cpdef int tick(self) except -1

cdef class Background:
    cdef bint listening

@cython.final
cdef class ProgressEngine(Hub):
    cdef readonly Lock lock
    cdef public Client client
    cdef public Background background
    cdef readonly list[Link] links
    cdef list[Poller] pollers
    cdef readonly dict waiters
    cdef list blocked
    cdef dict loops
    cdef readonly bint running
    cdef readonly bint in_background
    cdef bint has_work
    cdef long driven_at
    cdef readonly size_t frames
    cdef size_t answered
    cdef Operation next_ready
    cdef list[Operation] ready
    cdef list[Operation] deferred
    cdef long runnable
    cdef long spin_limit
    cdef long countdown
    cdef long clock_read_at
    cdef long slice_end
    cdef bint shares_core
    cdef long poll_until
    cdef long polls
    cdef long rest_until
    cdef long dispatched_at
    cdef long tested_at
    cdef long moved_at
    cdef object timer
    cdef long timer_at
    cdef object __weakref__

    cdef void prepare_send(self) noexcept
    cdef int note_work(self) except -1
    cpdef int schedule(self, Operation operation) except -1
    cpdef int defer(self, Operation operation) except -1
    cpdef int add_poller(self, Poller poller) except -1
    cpdef int remove_poller(self, Poller poller) except -1
    cpdef bint advance(self) except -1
    cdef int advance_link(self, Link link) except -1
    cdef int flush(self) except -1
    cdef bint may_poll(self) noexcept
    cdef int spin(self, Operation operation) except -1
    cdef int _keep_apart(self) except -1
    cpdef int test(self, Operation operation) except -1
    cpdef bint overdue(self) noexcept
    cdef int turn(self, bint stay_awake) except -1
    cdef int _dispatch(self, long time) except -1
    cdef int _sleep(self) except -1
    cdef void keep_polling(self, long time) noexcept
    cpdef int schedule_tick(self, long delay) except -1
