"""Top-K sparse autoencoders: their activations, training, files and use."""
