"""Flax ports of published networks. Each keeps its weight mapping apart from its model."""
