cdef size_t LATCHES, OPEN, ADDRESS, SHAPE, TICKETS, EXPOSED, LOCK_WORDS

cdef size_t counters_span(long ranks) noexcept
cdef size_t signals_offset(long ranks) noexcept
cdef size_t guard_offset(long ranks, long origin) noexcept
cpdef object new_control(long ranks, object array, bint shared)
cdef tuple shape_in(size_t control)
