"""Scoring, and the rates and tests computed from scores."""
