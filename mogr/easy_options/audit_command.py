"""`mogr audit`."""

from dataclasses import dataclass, replace
from pathlib import Path

from mogr.config import takes
from mogr.data.load import load_checked_pool
from mogr.data.pool import digest_items
from mogr.easy_options.audit_report import audit_sections
from mogr.easy_options.auditor import BiasAuditor, prediction_rows
from mogr.easy_options.bias import Bias
from mogr.easy_options.config import AuditSettings
from mogr.report.page import Report
from mogr.runs.folder import PAGE, PREDICTIONS, RESULTS, open_run

RANKING = "ranking.jsonl"


@dataclass(frozen=True)
class Audit(Bias):
    by_category: dict[str, Bias]
    notes: list[str]
    out: Path


@takes(AuditSettings)
def audit(settings: AuditSettings) -> Audit:
    """Find out how many questions can be answered from the image and options, without being read."""
    pool = load_checked_pool(settings)
    panel = BiasAuditor(settings, pool)
    named = replace(
        settings, model="+".join(Path(name).name for name in settings.vlms)[:120] or "none", models=settings.vlms
    )
    outputs, provenance = (
        (PREDICTIONS, RANKING, RESULTS, PAGE),
        panel.provenance | {"data_hash": digest_items(pool.items)},
    )
    with open_run("audit", named, outputs=outputs, provenance=provenance, items=pool.items) as run:
        outcomes = panel.examine({"": pool.items}, run.journal)[""]
        run.write_lines(PREDICTIONS, prediction_rows(outcomes))
        run.write_lines(RANKING, outcomes.rows())
        bias, by_category = outcomes.bias(settings.dependent), outcomes.by_category(settings.dependent)
        result = Audit(**vars(bias), by_category=by_category, notes=panel.notes, out=run.folder)
        sections = audit_sections(bias, by_category, outcomes)
        run.publish(result, Report("Easy-option bias", sections, panel.notes, panel.metadata))
        return result
