"""The transfer checks: what an adapter does outside the prompt that it was trained and tested with."""
