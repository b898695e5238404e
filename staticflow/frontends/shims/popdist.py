"""Replaces itself with staticflow's own when imported as `popdist`."""

from staticflow.frontends import alias

if __name__ == "popdist":
    alias.replace_shim(__name__)
