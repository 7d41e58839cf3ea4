"""Items from rows: one reader for each published format, and one for your own tables."""
