"""The MoGround paper's whole tracing experiment, with its report: `make trace`."""

import mogr
from mogr.cli import run_script


def main(
    model: str = "smolvlm-256m",
    data: str = "drawn",
    out: str | None = None,
    split: str | None = None,
    limit: int | None = None,
    adapter: str | None = None,
    w: float | None = None,
    answer_prefix: str | None = None,
    overwrite: bool = False,
) -> None:
    """Trace the model, and print its figures beside the paper's. The arguments are those of `mogr.trace`."""
    result = mogr.trace(**locals(), add_captions=True)
    if vision := result.analysis.get("vision"):
        print(f"Commit layer: {vision.commit or 'none'}. The paper finds 45% to 89% of the depth.")
        print(f"AUROC of the margin: {vision.auroc or 'too few items'}. The paper finds 0.87 and 0.92.")


if __name__ == "__main__":
    run_script(main)
