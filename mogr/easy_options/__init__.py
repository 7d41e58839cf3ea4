"""Easy-option bias: `mogr audit` measures it, and `mogr debias` repairs it with GroundAttack."""
