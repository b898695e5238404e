"""Replaces itself with staticflow.poptorch when imported as `poptorch`."""

from staticflow.frontends import alias

if __name__ == "poptorch":
    alias.install()
