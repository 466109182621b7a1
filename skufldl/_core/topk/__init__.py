"""The top-k autoencoder."""
