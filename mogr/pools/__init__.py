"""The `mogr pool` commands, which build pools of items that exactly one modality answers.

Each command starts in its own `*_command.py`. The methods are in `generation.py`, `certification.py`, `retrieval.py`,
`adversarial.py` and `placebos.py`.
"""
