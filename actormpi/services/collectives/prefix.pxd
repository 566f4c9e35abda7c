from actormpi.services.collectives.collective cimport Collective
from actormpi.services.collectives.operands cimport Bundle
from actormpi.services.collectives.partial cimport ArrayPartial, Partial
from actormpi.services.collectives.context cimport Plan
