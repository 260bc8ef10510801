"""One module for each benchmark, which has the module's name and is run by its `run_benchmark` function."""
