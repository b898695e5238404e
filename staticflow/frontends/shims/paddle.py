"""Replaces itself with staticflow when imported as `paddle`."""

from staticflow.frontends import alias

if __name__ == "paddle":
    alias.install()
