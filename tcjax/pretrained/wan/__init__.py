"""Wan 2.1 and 2.2 text-to-video (Wan Team, 2025): the transformer, the umT5 encoder and the VAE decoder."""
