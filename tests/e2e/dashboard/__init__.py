"""The dashboard's tests, as a package so that they can share one browser."""
