"""`mogr audit`, which measures a benchmark's easy-option bias."""

from dataclasses import dataclass, replace
from pathlib import Path

from mogr.config import takes
from mogr.data.load import load_checked_pool
from mogr.data.pool import digest_items
from mogr.easy_options.audit_report import audit_finding, audit_sections
from mogr.easy_options.auditor import BiasAuditor, prediction_rows
from mogr.easy_options.bias import Bias
from mogr.easy_options.config import AuditSettings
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


@takes(AuditSettings)
def audit(settings: AuditSettings) -> Audit:
    """Find out how many questions can be answered from the image and options, without being read."""
    pool = load_checked_pool(settings)
    auditor = BiasAuditor(settings, pool)
    named = replace(
        settings, model="+".join(Path(name).name for name in settings.vlms)[:120] or "none", models=settings.vlms
    )
    provenance = auditor.provenance | {"data_hash": digest_items(pool.items)}
    with open_run("audit", named, outputs=OUTPUTS, provenance=provenance, items=pool.items) as run:
        outcomes = auditor.audit({"": pool.items}, run.journal)[""]
        run.write_lines(PREDICTIONS, prediction_rows(outcomes))
        run.write_lines(RANKING, outcomes.rows())
        bias, by_category = outcomes.bias(settings.dependent), outcomes.by_category(settings.dependent)
        result = Audit(**vars(bias), by_category=by_category, notes=auditor.notes, out=run.folder)
        sections = audit_sections(bias, by_category, outcomes)
        report = Report("Easy-option bias", sections, auditor.notes, auditor.metadata, finding=audit_finding(bias))
        run.publish(result, report)
        return result
