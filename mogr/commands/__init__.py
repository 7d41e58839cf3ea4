"""One function for each command, joining the parts."""
