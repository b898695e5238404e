"""Refuses fluid's fleet for parameter servers."""

from types import SimpleNamespace

from staticflow.fluid._conventions import NO_PARAMETER_SERVERS
from staticflow.utils.namespaces import refused

fleet = SimpleNamespace(init=refused("fleet.init of fluid.incubate", NO_PARAMETER_SERVERS))
