"""The robustness vector beside the instruction, chain-of-thought, M3ID and patching baselines: `mogr compare`."""
