"""From a model's evidence to moments. It needs only NumPy, so that a command can answer before JAX starts."""
