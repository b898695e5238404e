"""Replaces itself with staticflow's own when imported as `popart`."""

from staticflow.frontends import alias

if __name__ == "popart":
    alias.replace_shim(__name__)
