"""`mogr pool adversarial`, which has a chat model write captions that assert a wrong option."""

from contextlib import closing
from dataclasses import replace

from mogr.config import takes
from mogr.data.captions import has_only_picture_distractors
from mogr.data.load import load_checked_pool
from mogr.data.pool import digest_items
from mogr.data.release import with_splits
from mogr.errors import MogrError
from mogr.paths import public_name
from mogr.pools.adversarial import adversarial_task
from mogr.pools.config import PoolAdversarialSettings
from mogr.pools.output import POOL_OUTPUTS, BuiltPool, FailedItem, open_writer, publish_pool
from mogr.pools.structured_replies import Failure, ask_and_parse
from mogr.runs.folder import open_run

PICTURES = "its wrong options are pictures, which no caption can assert"


@takes(PoolAdversarialSettings)
def pool_adversarial(settings: PoolAdversarialSettings) -> BuiltPool:
    """Write the whole pool again, with an `adv_caption` on each vision item that had none."""
    pool = load_checked_pool(settings)
    items = {item.uid: item for item in with_splits(pool.items, settings.seed)}
    if not (without := [item for item in items.values() if item.label == "vision" and not item.adv_caption]):
        raise MogrError(f"{pool.name} has no vision item without an adv_caption")
    asked = [item for item in without if not has_only_picture_distractors(item)]
    chat = open_writer(settings, len(asked))

    provenance = {"chat_model": chat.identity, "data_hash": digest_items(pool.items)}
    with open_run("pool adversarial", settings, outputs=POOL_OUTPUTS, provenance=provenance, items=pool.items) as run:
        chat.store_with_run(run.journal)
        with closing(chat):
            results = ask_and_parse(list(map(adversarial_task, asked)), chat, settings, "Adversarial captions")
        failed = [FailedItem(item.uid, PICTURES) for item in without if has_only_picture_distractors(item)]
        for item, result in zip(asked, results, strict=True):
            if isinstance(result, Failure):
                failed.append(FailedItem(item.uid, *result))
            else:
                items[item.uid] = replace(result, extra={**result.extra, "adv_written_by": public_name(chat.name)})
        finding = (
            f"{public_name(chat.name)} wrote a usable adversarial caption for {len(without) - len(failed):,} of the "
            f"{len(without):,} vision items that had none. Every other item is in the pool as it was."
        )
        written = list(items.values())
        return publish_pool(run, "Adversarial captions", finding, written, failed, [chat.account], pool.notes)
