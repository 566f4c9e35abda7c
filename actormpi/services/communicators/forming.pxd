from actormpi.actor.actor cimport Actor
from actormpi.base.codec cimport encode
from actormpi.services.collectives.collective cimport Collective, Piece
from actormpi.services.collectives.team cimport BROADCAST, Plan

cpdef object compact(list ranks)
