"""Finds the layers at which a model settles on its answer, and tests edits that might undo distraction."""
