"""A pytest plugin that loads before any test module, and removes start-up costs that every test would pay."""

import gc
import sys

# With PYTHONDONTWRITEBYTECODE, each worker of each run would compile the libraries and rewrite the test modules.
sys.dont_write_bytecode = False
# Modules and collected tests live until exit, and each collection visits them. Hypothesis rules out `gc.freeze`.
gc.set_threshold(100_000)
