"""Speed, as ratios to fairly configured peers timed in the same run."""
