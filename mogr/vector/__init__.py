"""The robustness vector: its data, its training, the choice of its strength, and its export."""
