# What memory.py uses of C: DLPack's structures, as its header defines them.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef struct Tensor:
    size_t data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct VersionedTensor:
    uint32_t major
    uint32_t minor
    void *manager
    void *deleter
    uint64_t flags
    Tensor tensor
