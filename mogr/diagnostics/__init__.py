"""`mogr gpu-check`: whether mogr gives right results on this machine's card, and how fast."""
