"""Costs, points and weights as users give them, checked at the door."""
