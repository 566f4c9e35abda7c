from actormpi.base.kernel cimport Kernel
from actormpi.base.ops cimport Op
from actormpi.base.payload cimport Payload
from actormpi.services.collectives.collective cimport Collective, CollectiveRecv
from actormpi.services.collectives.context cimport CollectiveContext, Plan
from actormpi.services.collectives.partial cimport ArrayPartial, Partial, ValuePartial
