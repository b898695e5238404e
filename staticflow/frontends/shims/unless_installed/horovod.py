"""Replaces itself with staticflow's own when imported as `horovod`."""

from staticflow.frontends import alias

if __name__ == "horovod":
    alias.replace_shim(__name__)
