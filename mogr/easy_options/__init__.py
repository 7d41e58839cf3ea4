"""Easy-option bias, where a model can pick the right option without reading the question.

`mogr audit` measures it. It starts in `audit_command.py`. `auditor.py` asks the models, `heuristics.py` holds the
heuristic baselines, and `bias.py` turns their answers into figures.

`mogr debias` repairs it. It starts in `debias_command.py`, and its method is in `ground_attack/`.
"""
