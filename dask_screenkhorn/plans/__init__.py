"""The result of a solve, what can be done with its plan, and its stored form."""
