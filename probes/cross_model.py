"""The paper's controls and its cross-model study, for a list of models: `make study MODEL=a,b,c`."""

from pathlib import Path

from jsonargparse import auto_cli

import mogr


def main(
    model: str = "smolvlm-256m,smolvlm-500m,smolvlm2-256m",
    data: str = "drawn",
    out: Path = Path("checkpoints/cross-model"),
    limit: int | None = None,
    blurs: tuple[float, ...] = (2, 4, 8, 16),
    downscales: tuple[float, ...] = (0.5, 0.3, 0.15),
    dtype: str | None = None,
    answer_prefix: str | None = None,
) -> None:
    """Running it again resumes, and more models can be added."""
    questions = {"data": data, "limit": limit, "add_captions": True, "subset": "small" if data == "drawn" else None}
    placebos = mogr.pool_placebo(**questions, out=out / "placebos").out
    knob = {f"blur{blur:g}": {"blur": blur} for blur in blurs} | {f"scale{x:g}": {"downscale": x} for x in downscales}
    for name in model.split(","):
        subject = {"model": name, "dtype": dtype, "answer_prefix": answer_prefix}
        folder = out / "runs" / Path(name).name
        mogr.evaluate(**subject, **questions, out=folder / "intact")
        mogr.evaluate(**subject, data=placebos, conditions="v,vt", out=folder / "placebos")
        mogr.trace(**subject, **questions, out=folder / "trace")
        for level, setting in knob.items():
            mogr.evaluate(**subject, **questions, **setting, conditions="v,vt", out=folder / level)
    mogr.study(out / "runs", out=out / "study", overwrite=True)


if __name__ == "__main__":
    auto_cli(main)
