"""The problem, and the operator over its cost: the one home of the mathematics of a pass."""
