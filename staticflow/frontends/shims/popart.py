"""Replaces itself with staticflow.popart when imported as `popart`."""

from staticflow.frontends import alias

if __name__ == "popart":
    alias.install()
