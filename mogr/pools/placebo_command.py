"""`mogr pool placebo`, which writes the control captions for a pool's vision items."""

from dataclasses import replace

from mogr.config import takes
from mogr.data.captions import distractible, with_captions
from mogr.data.config import DataSettings
from mogr.data.load import load_checked_pool, load_pool
from mogr.data.native import ITEMS_FILE, write_items
from mogr.data.pool import digest_items
from mogr.data.release import with_splits
from mogr.data.wording import counted
from mogr.errors import MogrError
from mogr.evaluation.profiles import PLACEBOS
from mogr.pools.config import PoolPlaceboSettings
from mogr.pools.output import POOL_OUTPUTS, BuiltPool, FailedItem, publish_pool
from mogr.pools.placebos import placebo_pools
from mogr.runs.folder import open_run


@takes(PoolPlaceboSettings)
def pool_placebo(settings: PoolPlaceboSettings) -> BuiltPool:
    """Write the vision items with their true captions and with three placebos, each of which also gets a folder."""
    pool = load_checked_pool(settings)
    usable, notes = distractible(with_captions(pool, settings.seed) if settings.add_captions else pool)
    vision = with_splits([item for item in usable if item.label == "vision"], settings.seed)
    pools = placebo_pools(vision, settings.seed)
    if not (matched := {item.uid for item in pools["true"]}):
        raise MogrError("placebos need vision items with captions, on two or more images of one domain")

    outputs, provenance = (*POOL_OUTPUTS, *PLACEBOS), {"data_hash": digest_items(pool.items)}
    with open_run("pool placebo", settings, outputs=outputs, provenance=provenance, items=pool.items) as run:
        rows = [item for same in zip(*pools.values(), strict=True) for item in same]
        items = [replace(item, uid=f"{item.uid}/{item.extra['placebo']}") for item in rows]
        failed = [FailedItem(item.uid, "its domain has no other caption") for item in vision if item.uid not in matched]
        finding = (
            f"The pool has four versions of {counted(len(matched), 'vision item')}. One has the true caption, and the "
            "three placebos have another image's caption (mismatched), the true caption's words in random order "
            "(scrambled), and a filler text of the same length (neutral)."
        )
        if text := len(usable) - len(vision):
            notes.append(f"mogr left out {counted(text, 'text item')}, since a placebo would take the answer away.")
        result = publish_pool(run, "Placebo captions", finding, items, failed, notes, pool.notes)
        # These point to the release's own images.
        written = load_pool(DataSettings(data=str(run.folder / ITEMS_FILE))).items
        for kind in PLACEBOS:
            own = [replace(item, uid=item.extra["source_uid"]) for item in written if item.extra["placebo"] == kind]
            write_items(own, run.folder / kind, copy_media=False)
        return result
