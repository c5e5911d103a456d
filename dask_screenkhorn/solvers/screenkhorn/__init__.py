"""Screenkhorn (Alaya, Bérar, Gasso and Rakotomamonjy, NeurIPS 2019)."""
