"""Analyses across finished runs: `mogr study`."""
