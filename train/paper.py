"""The MoGround and GroundAttack papers' main tables and figures, for one model or several: `make paper MODEL=a,b`."""

import inspect
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml

import mogr
from mogr.cli import run_script
from mogr.data.config import DataSettings
from mogr.easy_options.audit_command import benchmark_folders
from mogr.evaluation.questions import drawn_subset
from mogr.models.config import ModelSettings
from mogr.models.memory import free_memory
from mogr.paths import short_name
from mogr.report.page import file_stem

PROTOCOL = Path(__file__).resolve().parents[1] / "configs/paper.yaml"
COMMANDS = ("evaluate", "pool_placebo", "trace", "sae_collect", "sae_train", "intervene", "train_vector", "compare")
COMMANDS += ("audit", "debias")
CAPTIONED_STEPS = ("placebos", "blur", "trace", "sae", "intervene", "vector", "baselines")
STEPS = (*CAPTIONED_STEPS, "audit", "debias")
BENCHMARKS = "mmstar,realworldqa"
"""Those of the GroundAttack paper's benchmarks that are small, and whose images come with them."""
GROUND_ATTACK = {"candidates": "mined", "m": 4, "compare_m": "2,4,6"}
MIN_IMAGES = 10
"""With captioned questions on fewer images than this, there are too few to split and to hold out."""

VISION, TEXT = "vision items with captions that a model solves", "text items with images that a model solves"
SEEN = "questions with images or videos"
PARTS = [
    # The paper's name for it, its title in the study, the step that it comes from, and what else it needs.
    ("Table 1", "v-distraction by model", "evaluate", VISION),
    ("Table 1", "t-distraction by model", "evaluate", TEXT),
    ("Table 9, Figure 6", "v-distraction by domain", "evaluate", f"{VISION}, in several domains"),
    ("Table 9, Figure 6", "t-distraction by domain", "evaluate", f"{TEXT}, in several domains"),
    ("Table 10", "Answers that a caption breaks and fixes", "evaluate", "vision items with captions"),
    ("Figure 3", "Grounding against distraction", "evaluate", "two domains or models, each with 20 captioned items"),
    ("Figure 3", "Asymmetry", "evaluate", "two models, with 20 captioned vision items and 20 text items"),
    ("Figure 3", "Distraction as the images get worse", "blur", "one or more --blurs"),
    ("Figure 4", "The logit lens by layer", "trace", "five robust or five distracted vision items"),
    ("Figure 4", "Commit depth by model", "trace", VISION),
    ("Figure 5", "Distraction and capability against w", "vector", VISION),
    ("Table 4", "Paired v-distraction by method", "vector", VISION),
    ("Tables 14–17", "Paired t-distraction by method", "vector", TEXT),
    ("Tables 14–17", "Change in accuracy by method", "vector", VISION),
    ("Tables 14–17", "Change in capability by method", "vector", "benchmarks, as in --settings '{capability: mmstar}'"),
    ("Table 11", "Distraction by kind of caption", "placebos", VISION),
    ("Table 12", "Edits against their controls", "intervene", VISION),
    ("Table 18", "SAEs by model", "sae", VISION),
    ("GroundAttack Figure 2, Tables 2 and 3", "Accuracy without the question", "audit", SEEN),
    ("GroundAttack Figure 2, Tables 2 and 3", "Accuracy with the question", "audit", SEEN),
    ("GroundAttack Tables 1 and 4", "Easy-option bias", "audit", "a model that is not the judge"),
    ("GroundAttack Tables 1 and 4", "Total bias", "audit", "a model that is not the judge"),
    ("GroundAttack Figure 4", "Accuracy against m", "debias", "two values of compare_m"),
]


def main(
    model: str = "smolvlm-256m",
    data: str = "moground",
    out: str = "checkpoints/paper",
    limit: int | None = None,
    template: str | None = None,
    add_captions: bool = False,
    seeds: str = "0,1,2,3",
    blurs: str = "2,4,8,16",
    pairs: str | None = None,
    benchmarks: str | None = None,
    skip: str = "",
    settings: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Run the papers' experiments on each model, and study them together. Running it again resumes.

    Args:
        model: The models, separated by commas.
        data: The questions.
        out: The folder for the runs, the study and index.md.
        limit: The most questions to use.
        template: The prompt's template, for every step.
        add_captions: Give each vision question that has no caption a distracting one.
        seeds: The seeds to train a vector with, separated by commas.
        blurs: The blur radii to evaluate at, separated by commas.
        pairs: Image-caption pairs to train the SAEs on. By default they are trained on the questions' own prompts.
        benchmarks: The benchmarks that GroundAttack audits and repairs, separated by commas. By default they are
            mmstar and realworldqa beside MoGround's data, and otherwise the questions themselves.
        skip: Steps to leave out, from placebos, blur, trace, sae, intervene, vector, baselines, audit and debias.
        settings: Any other settings. Each goes to every command that has it, or under a command's name to that one.
        overwrite: Replace the runs that are there instead of resuming them.
    """
    models, protocol = parts_of(model), yaml.safe_load(PROTOCOL.read_text())
    given = protocol if data == protocol["data"] else {"recipe": protocol["recipe"]}
    given |= {"data": data, "limit": limit, "template": template, "add_captions": add_captions, "overwrite": overwrite}
    given |= {name.replace("-", "_"): value for name, value in (settings or {}).items()}
    if unknown := given.keys() - {name for command in COMMANDS for name in (command, *parameters(command))}:
        raise mogr.MogrError(f"none of the commands has the setting {min(unknown)}")
    if unknown := set(parts_of(skip)) - set(STEPS):
        raise mogr.MogrError(f"skip takes {', '.join(STEPS)}, not {min(unknown)!r}")
    questions = {each.name: given.pop(each.name) for each in fields(DataSettings) if each.name in given}
    if data == "drawn":  # Every model must get the same items, so the pool is sized for the first.
        questions.setdefault("subset", drawn_subset(ModelSettings(model=models[0])))

    skipped = dict.fromkeys(parts_of(skip), "its step was left out with --skip")
    items = mogr.load_items(**questions)
    if len({item.media for item in items if item.label == "vision" and (item.caption or add_captions)}) < MIN_IMAGES:
        advice = "" if add_captions else " (--add-captions supplies distracting captions)"
        reason = f"it needs vision items with captions on {MIN_IMAGES} images{advice}"
        skipped = dict.fromkeys(CAPTIONED_STEPS, reason) | skipped
    audited = {data: questions} if any(item.media for item in items) else {}
    if names := parts_of(benchmarks or (BENCHMARKS if data == protocol["data"] else "")):
        audited = {name: {"data": name, "limit": limit} for name in names}
    if not audited:
        skipped = {"audit": f"it needs {SEEN}"} | skipped
    if "audit" in skipped:  # A repair begins with an audit.
        skipped.setdefault("debias", skipped["audit"])
    runs = []

    def run(command: str, folder: Path, **own: Any) -> Path:
        print(f"\n=== {command.replace('_', ' ')}: {folder}")
        shared = {name: value for name, value in given.items() if name in parameters(command) and name not in COMMANDS}
        defaults = GROUND_ATTACK if command == "debias" else {}
        getattr(mogr, command)(**defaults | shared | given.get(command, {}) | own, out=folder)
        free_memory()
        return folder

    if "placebos" not in skipped:
        run("pool_placebo", Path(out, "placebos"), **questions)
    for name in models:
        home, asked = Path(out, "runs", short_name(name, models).lstrip("/")), {"model": name, **questions}
        runs.append(run("evaluate", home / "evaluate", **asked))
        if "placebos" not in skipped:
            runs.append(run("evaluate", home / "placebos", model=name, data=Path(out, "placebos"), conditions="v,vt"))
        for radius in parts_of(blurs) if "blur" not in skipped else []:
            runs.append(run("evaluate", home / f"blur{radius}", **asked, blur=float(radius), conditions="v,vt"))
        if "trace" not in skipped:
            runs.append(run("trace", home / "trace", **asked))
        saes = None
        if "sae" not in skipped:
            shards = run("sae_collect", home / "activations", **({"model": name, "data": pairs} if pairs else asked))
            runs.append(saes := run("sae_train", home / "saes", activations=shards))
        if "intervene" not in skipped:
            runs.append(run("intervene", home / "intervene", **asked, sae=saes))
        if "vector" not in skipped:
            vectors = [run("train_vector", home / f"seed{seed}", **asked, seed=int(seed)) for seed in parts_of(seeds)]
            runs += vectors
            # The baselines do not depend on the seed, and the export needs no second search for its w.
            if vectors and "baselines" not in skipped:
                runs.append(run("compare", home / "compare", **asked, adapter=vectors[0] / "export", w=1))

    # Easy-option bias is a property of a set of models, so each set has runs of its own.
    command, audits = "audit" if "debias" in skipped else "debias", []
    for folder, name in benchmark_folders([] if "audit" in skipped else list(audited)).items():
        home = Path(out, "benchmarks", folder, file_stem("-".join([command, *(Path(each).name for each in models)])))
        audits.append(run(command, home, models=models, **audited[name]))
    study = mogr.study([*runs, *audits], out=Path(out, "study"), overwrite=True)
    write_index(Path(out), [Path(out, "study"), *audits], study.notes, skipped)


def write_index(out: Path, folders: list[Path], notes: list[str], skipped: dict[str, str]) -> None:
    """Write and print the files of each of the papers' tables and figures, or the reason why it has none."""
    lines = ["| In the paper | What it shows | Its files |", "|---|---|---|"]
    for paper, title, step, needs in PARTS:
        paths = sorted(path for folder in folders for path in folder.glob(f"*/{file_stem(title)}.???"))
        files = [path.relative_to(out).as_posix() for path in paths]
        found = ", ".join(files) or f"Not made: {skipped.get(step, f'it needs {needs}')}."
        lines.append(f"| {paper} | {title} | {found} |")
    if "baselines" in skipped and "vector" not in skipped:
        notes = ["The tables by method have no baselines, since that step was left out.", *notes]
    if "debias" in skipped and "audit" not in skipped:
        notes = ["GroundAttack's tables have only the original options, since the repair was left out.", *notes]
    (out / "index.md").write_text("\n".join([*lines, "", *(f"- {note}" for note in notes), ""]), encoding="utf-8")
    print("", *lines, f"\nThis list is in {out / 'index.md'}, with the study's notes.", sep="\n")


def parameters(command: str) -> list[str]:
    """Return the names of a command's settings."""
    return list(inspect.signature(getattr(mogr, command)).parameters)


def parts_of(text: str) -> list[str]:
    """Return the distinct parts of a list that is written with commas."""
    return list(dict.fromkeys(part.strip() for part in text.split(",") if part.strip()))


if __name__ == "__main__":
    run_script(main)
