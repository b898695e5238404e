"""Refuses fluid's collective fleet."""

from types import SimpleNamespace

from staticflow.utils.namespaces import refused

_REMEDY = "use paddle.distributed.fleet, which has the same calls"

fleet = SimpleNamespace(init=refused("fleet.init of fluid.incubate", _REMEDY))
DistributedStrategy = refused("DistributedStrategy of fluid.incubate", _REMEDY)
