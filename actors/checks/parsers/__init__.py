"""Parses the output and reports of test runners, linters and compilers."""
