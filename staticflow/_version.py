"""The version, in a module that setup.cfg can read without importing the package."""

VERSION = "0.1.0"
