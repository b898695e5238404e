"""Marks the long tests, which CI runs and a plain `pytest` leaves out."""

import os
import unittest

sweep = unittest.skipUnless(os.environ.get("STATICFLOW_SWEEPS"), "needs STATICFLOW_SWEEPS=1")
