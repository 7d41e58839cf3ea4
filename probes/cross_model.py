"""The MoGround paper's controls and its study across models, for a list of models: `make study MODEL=a,b,c`."""

from pathlib import Path

import mogr
from mogr.cli import run_script
from mogr.evaluation.questions import drawn_subset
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
    """Evaluate and trace each model, with placebo captions and degraded images, and then study all the runs.

    Running it again resumes the work, and more models can be added.

    Args:
        model: The models, separated by commas.
        data: The questions. Vision questions without a caption get a distracting one.
        out: The folder for the placebo pool, the runs and the study.
        limit: The most questions to use.
        blurs: The blur radii to evaluate at, separated by commas.
        downscales: The shares of each image's width and height to evaluate at, separated by commas.
        dtype: The precision of the models' weights.
        answer_prefix: The words that the models write before their letter.
        subset: The subset of the data. For the drawn pool, the default suits the first model.
    """
    # Every model must get the same items, so the drawn pool is sized for the first.
    subset = subset or (drawn_subset(ModelSettings(model=model.split(",")[0])) if data == "drawn" else None)
    questions = {"data": data, "limit": limit, "add_captions": True, "subset": subset}
    placebos = mogr.pool_placebo(**questions, out=Path(out, "placebos")).out
    degradations = {
        f"{name}{level}": {name: float(level)}
        for name, levels in (("blur", blurs), ("downscale", downscales))
        for level in filter(None, levels.split(","))
    }
    for name in model.split(","):
        model_settings = {"model": name, "dtype": dtype, "answer_prefix": answer_prefix}
        folder = Path(out, "runs", Path(name).name)
        mogr.evaluate(**model_settings, **questions, out=folder / "intact")
        mogr.evaluate(**model_settings, data=placebos, conditions="v,vt", out=folder / "placebos")
        mogr.trace(**model_settings, **questions, out=folder / "trace")
        for level, setting in degradations.items():
            mogr.evaluate(**model_settings, **questions, **setting, conditions="v,vt", out=folder / level)
    mogr.study(Path(out, "runs"), out=Path(out, "study"), overwrite=True)


if __name__ == "__main__":
    run_script(main)
