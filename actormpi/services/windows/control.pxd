cdef size_t LATCHES, OPEN, ADDRESS, SHAPE, TICKETS, EXPOSED, LOCK_WORDS, STAGING_BYTES

cdef size_t counters_span(long ranks) noexcept
cdef size_t signals_offset(long ranks) noexcept
cdef size_t guard_offset(long ranks, long origin) noexcept
cdef size_t staging_offset(long ranks) noexcept
cdef size_t control_size(long ranks, bint shared) noexcept
cpdef object new_control(long ranks, object array, bint shared)
cdef tuple shape_in(size_t control)
