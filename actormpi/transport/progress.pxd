cimport cython

from actormpi.base.frame cimport Frame
from actormpi.base.operation cimport Operation
from actormpi.transport.link cimport Hub, Link

cdef class Progress(Hub):
    cdef readonly list[Link] links
    cdef readonly dict parked
    cdef readonly size_t frames
    cdef size_t answered
    cdef public bint throttled
    cdef public bint batching
    cdef size_t thread
    cdef readonly bint disowned
    cdef object __weakref__
    cdef Operation next_ready
    cdef list[Operation] ready
    cdef long runnable
    cdef long patience
    cdef long countdown
    cdef long last_look
    cdef long slice_end
    cdef long poll_until
    cdef long polls
    cdef long tested
    cdef long moved_at
    cdef object turn_callback
    cdef object alarm
    cdef long alarm_at

    cdef int deliver(self, Frame frame) except -1
    cpdef int check_thread(self) except -1
    cdef void prepare_send(self) noexcept
    cpdef int schedule(self, Operation routine) except -1
    cpdef bint advance(self) except -1
    cdef int flush(self) except -1
    cdef int spin(self, Operation operation) except -1
    cdef int _keep_apart(self) except -1
    cdef int test(self, Operation operation) except -1
    cpdef bint overdue(self) noexcept
    cdef void keep_polling(self, long time) noexcept
    cpdef int schedule_tick(self, long delay) except -1
    cdef int stall(self) except -1
    cpdef int tick(self) except -1

@cython.final
cdef class Parked(Operation):
    cdef Progress progress
    cdef readonly Operation operation
    cdef readonly object future
    cdef readonly object task
    cdef readonly object session
    cdef readonly str call
    cdef readonly long since
    cdef bint woken

    cdef int leave(self) except -1

cdef Parked park(Progress progress, Operation operation, object session, str call)
