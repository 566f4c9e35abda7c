from actormpi.api.messaging cimport Messaging

cdef class Collectives(Messaging):
    pass
