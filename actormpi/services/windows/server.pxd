cimport cython

from actormpi.actor.actor cimport Actor
from actormpi.actor.context cimport Context
from actormpi.actor.receive cimport Receive
from actormpi.actor.routine cimport Routine
from actormpi.base.frame cimport Frame
from actormpi.base.operation cimport Operation
from actormpi.base.payload cimport Payload
from actormpi.services.windows.actions cimport Action, Actions
from actormpi.services.windows.region cimport Region
from actormpi.services.windows.staging cimport Staging

@cython.final
cdef class Order(Receive):
    cdef Region region
    cdef Actions actions
    cdef Staging staging
    cdef bytes records
    cdef Payload reply
    cdef Py_ssize_t position
    cdef Py_ssize_t answered
    cdef Py_ssize_t started

    cdef Action _action_at(self, size_t record)
    cdef int _plan(self) except -1
    cdef bint _carry_out(self) except -1

@cython.final
cdef class Server(Routine):
    cdef Actor actor
    cdef Context context
    cdef long origin
    cdef Order order
    cdef Region region
    cdef Actions actions
    cdef Staging staging
