"""Replaces itself with staticflow's own when imported as `libpvti`."""

from staticflow.frontends import alias

if __name__ == "libpvti":
    alias.replace_shim(__name__)
