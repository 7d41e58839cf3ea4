"""The paper's controls and its cross-model study, for a list of models: `make study MODEL=a,b,c`."""

from pathlib import Path

import mogr
from mogr.cli import run_script
from mogr.evaluation.loaded_model import drawn_subset
from mogr.models.config import ModelSettings


def main(
    model: str = "smolvlm-256m,smolvlm-500m,smolvlm2-256m",
    data: str = "drawn",
    out: str = "checkpoints/cross-model",
    limit: int | None = None,
    blurs: str = "2,4,8,16",
    downscales: str = "0.5,0.3,0.15",
    dtype: str | None = None,
    answer_prefix: str | None = None,
    subset: str | None = None,
) -> None:
    """Running it again resumes, and more models can be added."""
    # Every model must get the same items, so the drawn pool is sized for the first.
    subset = subset or (drawn_subset(ModelSettings(model=model.split(",")[0])) if data == "drawn" else None)
    questions = {"data": data, "limit": limit, "add_captions": True, "subset": subset}
    placebos = mogr.pool_placebo(**questions, out=Path(out, "placebos")).out
    knob = {
        f"{name}{level}": {name: float(level)}
        for name, levels in (("blur", blurs), ("downscale", downscales))
        for level in filter(None, levels.split(","))
    }
    for name in model.split(","):
        loaded = {"model": name, "dtype": dtype, "answer_prefix": answer_prefix}
        folder = Path(out, "runs", Path(name).name)
        mogr.evaluate(**loaded, **questions, out=folder / "intact")
        mogr.evaluate(**loaded, data=placebos, conditions="v,vt", out=folder / "placebos")
        mogr.trace(**loaded, **questions, out=folder / "trace")
        for level, setting in knob.items():
            mogr.evaluate(**loaded, **questions, **setting, conditions="v,vt", out=folder / level)
    mogr.study(Path(out, "runs"), out=Path(out, "study"), overwrite=True)


if __name__ == "__main__":
    run_script(main)
