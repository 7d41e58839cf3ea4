"""Checks exported vectors in stock transformers and peft. Nothing here imports mogr or shares its wordings."""
