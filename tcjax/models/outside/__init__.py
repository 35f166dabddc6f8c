"""Video-LLMs that tcjax has no port of: behind a server, or in transformers. Nothing here needs JAX."""
