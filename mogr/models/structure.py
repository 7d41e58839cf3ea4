"""Finds the decoder and the output layer within a transformers model."""

from typing import Any

from transformers import PreTrainedModel


def find_output_layer(model: Any) -> Any:
    """Return the linear layer that gives the logits, with any adapter that wraps it."""
    return model.get_output_embeddings() or model.get_decoder().get_output_embeddings()


def find_decoder(model: Any) -> Any:
    """Return the language model without its output layer. Llama 4 and others keep the two in one module."""
    decoder = model.get_decoder()
    if find_output_layer(model) in decoder.children():
        return next((child for child in decoder.children() if isinstance(child, PreTrainedModel)), decoder)
    return decoder
