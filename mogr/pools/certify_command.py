"""`mogr pool certify`, which keeps the items that exactly one modality answers."""

import hashlib
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mogr.config import takes
from mogr.data.captions import distractible
from mogr.data.item import Item
from mogr.data.release import require_splittable, with_splits
from mogr.evaluation.audit_sheet import SHEET, SHEET_PAGE, PeoplesAudit, sheet_key
from mogr.evaluation.backends import ModelBackend, load_backend, reply_notes
from mogr.evaluation.distraction import answered, mean_letter_mass
from mogr.evaluation.loaded_model import letter_mass_notes
from mogr.models.memory import free_memory
from mogr.models.source import find_source
from mogr.paths import public_name
from mogr.pools.certification import OracleResult, agreements, certification_queries, oracle_results, removed_by
from mogr.pools.config import PoolCertifySettings
from mogr.pools.output import POOL_OUTPUTS, publish_release
from mogr.pools.report import agreement_note, certification_finding, certification_tables, sheet_gallery
from mogr.report.page import Report
from mogr.runs.folder import Run, open_run, run_folder
from mogr.stats import Agreement, Rate

VERDICTS, SECOND_VERDICTS = "verdicts.jsonl", "verdicts-second.jsonl"
OUTPUTS = (*POOL_OUTPUTS, VERDICTS, SECOND_VERDICTS, SHEET_PAGE)
"""The sheet is not among them, so that --overwrite never deletes people's work."""


@dataclass(frozen=True)
class Certification:
    """The result of `mogr.pool_certify`."""

    items: int
    """How many items the certified pool has, without those that people rejected."""
    kept: dict[str, Rate]
    """The share of vision items and of text items that the oracle kept. A reply that picks no option is not right."""
    kept_readable_only: dict[str, Rate] | None
    """The same share among the items whose every reply was readable. It is None if all replies were."""
    removed: dict[str, dict[str, int]]
    """For each label, how many items were removed for each reason. An item may have several reasons."""
    removed_alone: dict[str, dict[str, int]]
    """The same, counting only the items that have no other reason."""
    agreement: dict[str, Agreement]
    """How far the second oracle agrees with the first. It is empty if there is none."""
    confirmed: Rate
    """Of the kept items that people checked, the share that they confirmed."""
    notes: list[str]
    """The sentences of the summary."""
    out: Path
    """The pool's folder."""


@takes(PoolCertifySettings)
def pool_certify(settings: PoolCertifySettings) -> Certification:
    """Keep the items that an oracle gets right from their own modality and from both, and wrong from the other."""
    if settings.second_model and not settings.second_endpoint:
        find_source(settings.second_model)
    oracle = load_backend(settings)
    pool, metadata = oracle.pool, oracle.metadata
    items, notes = distractible(pool)
    require_splittable(items)
    oracle.check(certification_queries(items, rotate=settings.rotate))
    audit = PeoplesAudit(run_folder("pool certify", oracle.settings), settings.audited or (), items)

    with open_run("pool certify", oracle.settings, outputs=OUTPUTS, provenance=oracle.provenance, items=items) as run:
        first = _ask_oracle(oracle, items, run, VERDICTS, notes)
        del oracle
        agreement = {}
        if settings.second_model:
            free_memory()
            sample = _sample(items, settings.second_sample, settings.seed)
            second = load_backend(_second(settings), replace(pool, items=sample))
            second.check(certification_queries(sample, rotate=settings.rotate))
            agreement = agreements(first, _ask_oracle(second, sample, run, SECOND_VERDICTS, notes))
            notes.append(agreement_note(agreement["kept"], public_name(settings.second_model)))
        elif (earlier := run.folder / SECOND_VERDICTS).exists():
            agreement = agreements(
                first, [OracleResult(**json.loads(line)) for line in earlier.read_bytes().splitlines()]
            )
            notes.append(agreement_note(agreement["kept"]))

        passed = [_certified(item, row, settings) for item, row in zip(items, first, strict=True) if row.kept]
        passed = with_splits(passed, settings.seed)
        confirmed = Rate.of(audit.confirmed[key] for key in map(sheet_key, passed) if key in audit.confirmed)
        finding = certification_finding(public_name(settings.model), len(passed), len(items), rotate=settings.rotate)
        notes.append(finding)
        if confirmed.total:
            notes.append(
                f"People checked {confirmed.total:,} of the certified items and confirmed {confirmed.count:,}. "
                "Any item that they rejected is left out of the pool."
            )
        kept = _after_audit(passed, audit.confirmed)
        on_sheet = audit.offer(_sample(passed, settings.sheet_rows, settings.seed))
        _write_sheet_page(on_sheet, items, run.folder / SHEET_PAGE)

        groups = {label: rows for label in ("vision", "text") if (rows := [row for row in first if row.label == label])}
        any_unreadable = any(not row.is_readable and not row.failed_requests for row in first)
        readable = {label: Rate.of(row.kept for row in rows if row.is_readable) for label, rows in groups.items()}
        result = Certification(
            items=len(kept),
            kept={
                label: Rate.of(row.kept for row in rows if not row.failed_requests) for label, rows in groups.items()
            },
            kept_readable_only=readable if any_unreadable else None,
            removed={label: removed_by(rows) for label, rows in groups.items()},
            removed_alone={label: removed_by(rows, alone=True) for label, rows in groups.items()},
            agreement=agreement,
            confirmed=confirmed,
            notes=notes,
            out=run.folder,
        )
        tables = certification_tables(
            result.kept, result.removed, result.removed_alone, agreement, result.kept_readable_only
        )
        publish_release(run, "Certified pool", finding, kept, result, pool.notes, tables, metadata)
        print(
            f"To check a sample by hand, look at the items in {run.folder / SHEET_PAGE}, write yes or no in the "
            f"verdict column of {SHEET}, and run this command again."
        )
        return result


def _ask_oracle(
    oracle: ModelBackend, items: Sequence[Item], run: Run, file: str, notes: list[str]
) -> list[OracleResult]:
    settings = oracle.settings
    stage = hashlib.sha256(repr([file, oracle.provenance, settings.answer_prefix]).encode()).hexdigest()[:16]
    queries = certification_queries(items, rotate=settings.rotate)
    answers = oracle.answer(queries, Path(settings.model).name, run.journal / stage)
    mass = mean_letter_mass(answered(answers))
    notes += [f"{public_name(settings.model)}: {note}" for note in reply_notes(answers) + letter_mass_notes(mass)]
    rows = oracle_results(items, answers, rotate=settings.rotate)
    run.write_lines(file, map(vars, rows))
    return rows


def _second(settings: PoolCertifySettings) -> PoolCertifySettings:
    """One server's key and request fields are never sent to another."""
    same_server = settings.second_endpoint == settings.endpoint
    return replace(
        settings,
        model=str(settings.second_model),
        endpoint=settings.second_endpoint,
        api_key_env=settings.api_key_env if same_server else settings.second_api_key_env,
        request_fields=settings.request_fields if same_server else None,
        answer_prefix=settings.second_answer_prefix,
        processor=None,
        revision=None,
        adapter=None,
        w=None,
        image_settings=None,
        quantize=None if settings.second_endpoint else settings.quantize,
    )


def _sample(items: Sequence[Item], count: int, seed: int) -> list[Item]:
    return [items[at] for at in sorted(random.Random(seed).sample(range(len(items)), min(count, len(items))))]


def _certified(item: Item, row: OracleResult, settings: PoolCertifySettings) -> Item:
    passes = {"pass_v": row.pass_v, "pass_t": row.pass_t, "pass_vt": row.pass_vt}
    return replace(item, extra={**item.extra, **passes, "certified_by": public_name(settings.model)})


def _after_audit(items: Sequence[Item], confirmed: Mapping[str, bool]) -> list[Item]:
    verdicts = [confirmed.get(sheet_key(item)) for item in items]
    return [
        replace(item, extra={**item.extra, "audited": True}) if verdict else item
        for item, verdict in zip(items, verdicts, strict=True)
        if verdict is not False
    ]


def _write_sheet_page(keys: Sequence[str], items: Sequence[Item], path: Path) -> None:
    by_key = {sheet_key(item): item for item in items}
    gallery = sheet_gallery({key: by_key[key] for key in keys if key in by_key})
    task = (
        f"For each item, fill in the verdict column of {SHEET}. Write yes if the ticked option is right and can be "
        "told only from the modality that the item's heading names, and write no otherwise."
    )
    Report("Audit sample", [gallery], finding=task).write(path)
