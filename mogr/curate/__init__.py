"""Repairing a benchmark's options with GroundAttack."""
