"""The algorithms. They see the cost only through passes."""
