"""Costs as the engine sees them: something that hands a worker any tile it asks for."""
