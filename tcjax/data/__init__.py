"""Annotations, features and batches. Nothing here knows a model, and importing it loads nothing heavy."""
