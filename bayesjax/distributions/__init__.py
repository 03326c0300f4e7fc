"""Supports of parameters, and the maps that free a sampler from them."""
