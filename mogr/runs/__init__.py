"""Run folders, resuming, several processes and the Lightning trainer."""
