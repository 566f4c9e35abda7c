from actormpi.base.kernel cimport touches
from actormpi.services.collectives.collective cimport Collective
from actormpi.services.collectives.exchange cimport one_each
from actormpi.services.collectives.operands cimport Bundle, operand, parts_of
from actormpi.services.collectives.partial cimport ArrayPartial, Partial
from actormpi.services.collectives.team cimport EXSCAN, FAN_IN, SCAN, Plan
