"""Speed, as ratios to fairly configured baselines timed in the same run."""
