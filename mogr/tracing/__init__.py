"""Where in the layers an answer commits, and which edits bring it back."""
