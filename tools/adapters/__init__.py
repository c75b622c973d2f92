"""One module for each kind of system that a tool can reach."""
