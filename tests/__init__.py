"""The test suite. Its kernels go to a temporary cache unless STATICFLOW_CACHE_DIR names one."""

import atexit
import os
import shutil
import tempfile

if not os.environ.get("STATICFLOW_CACHE_DIR"):
    _cache = os.environ["STATICFLOW_CACHE_DIR"] = tempfile.mkdtemp(prefix="staticflow-tests-")
    atexit.register(shutil.rmtree, _cache, ignore_errors=True)
