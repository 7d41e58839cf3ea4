"""Building pools of questions: `mogr pool` draws, generates, certifies and retrieves them, and adds captions."""
