from actormpi.actor.actor cimport Actor
from actormpi.services.collectives.collective cimport Collective, CollectiveRecv
from actormpi.services.collectives.context cimport Plan

cpdef object compact(list ranks)
