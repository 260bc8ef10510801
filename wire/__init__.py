"""What crosses a process boundary, and what both sides must agree on."""
