"""People's review of repaired items, on the same audit sheet that `mogr pool certify` has."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mogr.data.item import Item
from mogr.easy_options.config import DebiasSettings
from mogr.easy_options.ground_attack.repair import REJECTED, unchanged
from mogr.evaluation.audit_sheet import SHEET, SHEET_PAGE, PeoplesAudit, sheet_key
from mogr.report.page import Card, Gallery, Report
from mogr.stats import Rate


def review(
    originals: Sequence[Item], repaired: Sequence[Item], settings: DebiasSettings, folder: Path
) -> tuple[list[Item], Rate]:
    """Put a sample of the items with new options on the sheet, and apply the verdicts that people have given.

    Args:
        originals: The items as they were.
        repaired: The same items after the repair.
        settings: They give the size of the sample, its seed, and any further sheets.
        folder: The run's folder.

    Returns:
        The items, of which each rejected one has its own options back, and the share that people confirmed.
    """
    pairs = zip(originals, repaired, strict=True)
    changed = {sheet_key(new): (old, new) for old, new in pairs if new.extra["new_options"]}
    audit = PeoplesAudit(folder, settings.audited or (), [new for _, new in changed.values()])
    added = {new.uid: [text for text in new.options if text not in old.options] for old, new in changed.values()}
    sample = random.Random(settings.seed).sample(list(changed.values()), min(settings.sheet_rows, len(changed)))
    keys = audit.offer([new for _, new in sample], "new options", lambda item: "\n".join(added[item.uid]))
    _write_page({key: changed[key][1] for key in keys if key in changed}, added, folder / SHEET_PAGE)

    items, verdicts = [], []
    for old, new in zip(originals, repaired, strict=True):
        verdict = audit.confirmed.get(sheet_key(new)) if new.extra["new_options"] else None
        if verdict is None:
            items.append(new)
        else:
            items.append(replace(new, extra={**new.extra, "audited": True}) if verdict else unchanged(old, REJECTED))
            verdicts.append(verdict)
    return items, Rate.of(verdicts)


def _write_page(by_key: dict[str, Item], added: dict[str, list[str]], path: Path) -> None:
    cards = [
        Card(item, {}, details={"new options": " · ".join(added[item.uid])}, heading=f"{key}: only one right answer?")
        for key, item in by_key.items()
    ]
    task = (
        f"For each item, fill in the verdict column of {SHEET}. Write yes if the ticked option is the only right "
        "answer, and write no if one of the new options is right too."
    )
    gallery = Gallery("Items", cards, "The items are in the sheet's order.", large=True)
    Report("Audit sample", [gallery], finding=task).write(path)
