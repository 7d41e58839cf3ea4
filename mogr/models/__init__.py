"""One path through any backbone: prompts, cached media features, the decoder, option logits."""
