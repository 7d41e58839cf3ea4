"""Repairing benchmarks with GroundAttack, and building pools."""
