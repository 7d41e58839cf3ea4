"""Top-K sparse autoencoders (SAEs): collecting activations, training, ablating features and releasing."""
