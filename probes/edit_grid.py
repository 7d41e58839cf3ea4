"""Which edits beat their controls? The MoGround paper finds that the patch does, and the probe direction does not."""

import mogr
from mogr.cli import run_script


def main(
    model: str = "smolvlm-256m",
    data: str = "drawn",
    out: str | None = None,
    limit: int | None = None,
    answer_prefix: str | None = None,
) -> None:
    """Print each edit's recovery and its test against the control. The arguments are those of `mogr.intervene`."""
    for row in mogr.intervene(**locals(), add_captions=True).grid:
        if row.p_value is not None:
            print(
                f"layer {row.layer}: {row.edit} recovers {row.recovery}; against {row.control}, p = {row.p_value:.2g}"
            )


if __name__ == "__main__":
    run_script(main)
