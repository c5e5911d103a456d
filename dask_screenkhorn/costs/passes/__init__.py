"""The mathematics of each question that a tiled cost answers, one tile at a time."""
