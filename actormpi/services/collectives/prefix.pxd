from actormpi.base.kernel cimport touches
from actormpi.base.operation cimport DONE, Operation
from actormpi.services.collectives.collective cimport Collective
from actormpi.services.collectives.exchange cimport one_each
from actormpi.services.collectives.operands cimport Bundle, operand, parts_of
from actormpi.services.collectives.partial cimport ArrayPartial, Partial
