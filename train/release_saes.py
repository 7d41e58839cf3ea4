"""From image-caption pairs to a folder of SAEs for the hub: `make release-saes DATA=pairs.jsonl`."""

from pathlib import Path
from typing import Literal

import mogr
from mogr.cli import run_script


def main(
    data: str = "drawn",
    model: str = "smolvlm-256m",
    out: str = "checkpoints/saes",
    layers: str | None = None,
    questions: str = "drawn",
    questions_per_pair: int = 1,
    positions: Literal["last", "all"] = "last",
    limit: int | None = None,
    skip_broken: bool = False,
    answer_prefix: str | None = None,
    expansion: int = 8,
    steps: int | None = None,
    license: str = "unknown",
    upload: str | None = None,
    overwrite: bool = False,
) -> None:
    """Collect, train and release, into three folders under `out`. Running it again resumes.

    The arguments are those of `mogr.sae_collect`, `mogr.sae_train` and `mogr.sae_release`.
    """
    collected = mogr.sae_collect(
        data=data,
        model=model,
        layers=layers,
        questions=questions,
        questions_per_pair=questions_per_pair,
        positions=positions,
        limit=limit,
        skip_broken=skip_broken,
        answer_prefix=answer_prefix,
        out=Path(out, "activations"),
        overwrite=overwrite,
    )
    trained = mogr.sae_train(
        activations=collected.out, expansion=expansion, steps=steps, out=Path(out, "trained"), overwrite=overwrite
    )
    mogr.sae_release(saes=trained.out, license=license, upload=upload, out=Path(out, "release"), overwrite=overwrite)


if __name__ == "__main__":
    run_script(main)
