"""Replaces itself with staticflow's own when imported as `paddle`."""

from staticflow.frontends import alias

if __name__ == "paddle":
    alias.replace_shim(__name__)
