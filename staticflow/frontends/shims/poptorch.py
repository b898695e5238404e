"""Replaces itself with staticflow's own when imported as `poptorch`."""

from staticflow.frontends import alias

if __name__ == "poptorch":
    alias.replace_shim(__name__)
