"""Scoring a model on questions, and measuring modality distraction: `mogr evaluate`."""
