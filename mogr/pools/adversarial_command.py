"""`mogr pool adversarial`."""

from contextlib import closing
from dataclasses import replace

from mogr.config import takes
from mogr.data.load import load_checked_pool
from mogr.data.pool import digest_items
from mogr.data.release import with_splits
from mogr.errors import MogrError
from mogr.paths import public_name
from mogr.pools.adversarial import adversarial_form
from mogr.pools.config import PoolAdversarialSettings
from mogr.pools.forms import Failure, fill
from mogr.pools.output import POOL_OUTPUTS, BuiltPool, Lost, open_writer, publish_pool
from mogr.runs.folder import open_run


@takes(PoolAdversarialSettings)
def pool_adversarial(settings: PoolAdversarialSettings) -> BuiltPool:
    """Write the whole pool again, with an `adv_caption` on each vision item that had none."""
    pool = load_checked_pool(settings)
    items = {item.uid: item for item in with_splits(pool.items, settings.seed)}
    if not (bare := [item for item in items.values() if item.label == "vision" and not item.adv_caption]):
        raise MogrError(f"{pool.name} has no vision item without an adv_caption")
    chat = open_writer(settings, len(bare))

    provenance = {"chat_model": chat.identity, "data_hash": digest_items(pool.items)}
    with open_run("pool adversarial", settings, outputs=POOL_OUTPUTS, provenance=provenance, items=pool.items) as run:
        chat.store_with_run(run.journal)
        with closing(chat):
            results = fill(list(map(adversarial_form, bare)), chat, settings, "Adversarial captions")
        lost = []
        for item, result in zip(bare, results, strict=True):
            if isinstance(result, Failure):
                lost.append(Lost(item.uid, *result))
            else:
                items[item.uid] = replace(result, extra={**result.extra, "adv_written_by": public_name(chat.name)})
        count = f"{len(bare) - len(lost):,} of {len(bare):,} vision items got an adversarial caption"
        notes = [f"{count}. The other items stay as they were.", chat.account]
        return publish_pool(run, "Adversarial captions", list(items.values()), lost, notes, pool.notes)
