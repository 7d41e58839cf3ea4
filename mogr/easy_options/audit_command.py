"""`mogr audit`, which measures the easy-option bias of one benchmark or of several."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from mogr.config import takes
from mogr.data.load import load_checked_pool
from mogr.data.pool import Pool, digest_items
from mogr.easy_options.audit_report import audit_finding, audit_sections, benchmark_sections, benchmarks_finding
from mogr.easy_options.auditor import BiasAuditor, prediction_rows
from mogr.easy_options.bias import Bias
from mogr.easy_options.config import AuditSettings
from mogr.errors import MogrError
from mogr.models.chat_load import announce
from mogr.models.memory import free_memory
from mogr.paths import short_name
from mogr.report.page import Report
from mogr.runs.folder import PAGE, PREDICTIONS, RESULTS, open_run

RANKING = "ranking.jsonl"
OUTPUTS = (PREDICTIONS, RANKING, RESULTS, PAGE)


@dataclass(frozen=True)
class Audit(Bias):
    """The result of `mogr.audit`: the bias of the whole benchmark, and of each of its categories."""

    by_category: dict[str, Bias]
    """The same figures for each value of the items' `category` field, or else of their domain."""
    notes: list[str]
    """The sentences that the summary ends with."""
    out: Path
    """The run's folder."""


@dataclass(frozen=True)
class Audits:
    """The result of `mogr.audit` on several benchmarks."""

    by_benchmark: dict[str, Audit]
    """Each benchmark's audit, which is a run of its own in a folder of that name under `out`."""
    notes: list[str]
    """The sentences that the summary ends with."""
    out: Path
    """The folder of the report that sets the benchmarks side by side."""


@takes(AuditSettings)
def audit(settings: AuditSettings) -> Audit | Audits:
    """Find out how many questions can be answered from the image and options, without being read."""
    # Every benchmark is read and every model is found first, so that nothing is refused after work has been done.
    models = "+".join(Path(name).name for name in settings.vlms)[:120] or "none"
    named = replace(settings, model=models, models=settings.vlms)
    pools = {name: load_checked_pool(replace(settings, data=name)) for name in settings.benchmarks}
    auditors = {name: BiasAuditor(settings, pool) for name, pool in pools.items()}
    if settings.endpoint:
        seen = sum(bool(item.media) for pool in pools.values() for item in pool.items)
        requests = seen * len(settings.vlms) * (3 if settings.blind else 2)
        announce(settings, requests, 2 * requests, "for all the models and benchmarks")
    if len(pools) == 1:
        ((name, pool),) = pools.items()
        return _audit_one(replace(named, data=name), pool, auditors[name])

    folders = benchmark_folders(settings.benchmarks)
    if not named.out:
        named = replace(named, out=str(Path("checkpoints", _as_folder(f"audit-{models}-{'+'.join(folders)}")[:200])))
    # This run only sums the others up, so a rerun may add a benchmark.
    with open_run("audit", named, outputs=(RESULTS, PAGE), provenance={}) as run:
        audits = {}
        for folder, name in folders.items():
            own = replace(named, data=name, out=str(run.folder / folder))
            audits[folder] = _audit_one(own, pools[name], auditors[name])
            free_memory()
        notes = [f"{name}: {note}" for name, each in audits.items() for note in each.notes]
        metadata = auditors[name].metadata | {"Data": "; ".join(pool.description for pool in pools.values())}
        report = Report(
            "Easy-option bias", benchmark_sections(audits), notes, metadata, finding=benchmarks_finding(audits)
        )
        run.publish(result := Audits(audits, notes, run.folder), report)
        return result


def benchmark_folders(names: list[str]) -> dict[str, str]:
    """Return the benchmarks under short names that tell them apart, and that can be the names of folders."""
    folders = {_as_folder(short_name(name, names)).removesuffix(".jsonl"): name for name in names}
    if len(folders) < len(names):
        raise MogrError(f"two of the benchmarks {', '.join(names)} have nearly the same name: audit them one by one")
    return folders


def _as_folder(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-").lower() or "data"


def _audit_one(settings: AuditSettings, pool: Pool, auditor: BiasAuditor) -> Audit:
    provenance = auditor.provenance | {"data_hash": digest_items(pool.items)}
    with open_run("audit", settings, outputs=OUTPUTS, provenance=provenance, items=pool.items) as run:
        outcomes = auditor.audit({"": pool.items}, run.journal)[""]
        run.write_lines(PREDICTIONS, prediction_rows(outcomes))
        run.write_lines(RANKING, outcomes.rows())
        bias, by_category = outcomes.bias(settings.dependent), outcomes.by_category(settings.dependent)
        result = Audit(**vars(bias), by_category=by_category, notes=auditor.notes, out=run.folder)
        sections = audit_sections(bias, by_category, outcomes)
        report = Report("Easy-option bias", sections, auditor.notes, auditor.metadata, finding=audit_finding(bias))
        run.publish(result, report)
        return result
