from actormpi.actor.context cimport SessionState
from actormpi.actor.waits cimport Wait, WaitAll, WaitAny, WaitSome
from actormpi.api.handle cimport Handle
from actormpi.base.operation cimport Operation
