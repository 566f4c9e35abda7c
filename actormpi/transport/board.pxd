cdef Py_ssize_t SLOTS
cdef size_t BOARD, COOKIE_ADDRESS, COOKIE, ARENA_COUNT, SCRATCH, STALLED
cdef size_t DONE, KEY, SOURCE, TARGET, ARRAY
cdef size_t COUNT, BACK, ENGAGED, SHUT, PUSHED

cdef size_t claimed(size_t word) noexcept
cdef size_t change(size_t slot, size_t flags, size_t less) noexcept
