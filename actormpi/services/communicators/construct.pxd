from actormpi.actor.actor cimport Actor
from actormpi.services.collectives.collective cimport Collective, Piece
from actormpi.services.collectives.context cimport Plan

cpdef object compact(list ranks)
