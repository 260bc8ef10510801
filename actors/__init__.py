"""Everything about one workspace. Each actor is a process of its own."""
