"""The networks, and the wrapper through which a trained one meets the model protocol."""
