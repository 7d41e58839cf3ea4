"""Items and where they come from. Nothing here knows a model."""
