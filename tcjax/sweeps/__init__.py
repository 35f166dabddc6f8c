"""Variants of a recipe, trained over several seeds and compared. `tcjax sweep` is the interface."""
