"""The built-in pool: drawn pictures, with questions that exactly one modality can answer."""
