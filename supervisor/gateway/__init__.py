"""The host's HTTP interface. It translates requests into router calls and holds no task state."""
