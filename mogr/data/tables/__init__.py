"""Rows from files, streamed. Nothing here knows a benchmark."""
