"""`mogr pool retrieve`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from mogr.config import takes
from mogr.data.config import DataSettings
from mogr.data.corpus import Corpus
from mogr.data.item import Item
from mogr.data.load import load_checked_pool
from mogr.data.pool import Pool, digest_items
from mogr.data.release import HALVES
from mogr.data.splits import make_splits
from mogr.data.tables.files import unzipped
from mogr.errors import MogrError
from mogr.models.chat import Chat
from mogr.models.embedder import Embedder
from mogr.paths import public_name
from mogr.pools.config import PoolRetrieveSettings
from mogr.pools.forms import Failure, fill
from mogr.pools.output import POOL_OUTPUTS, BuiltPool, Lost, open_writer, publish_pool
from mogr.pools.retrieval import NEIGHBOURS, leak_form, retrieve
from mogr.runs.folder import open_run

NO_NEIGHBOUR = {
    "vision": f"its {NEIGHBOURS} nearest captions are all its own image's",
    "text": f"the images of its {NEIGHBOURS} nearest captions are missing, corrupt or its own",
}


@takes(PoolRetrieveSettings)
def pool_retrieve(settings: PoolRetrieveSettings) -> BuiltPool:
    """Build a Retrieved pool in both directions, and split it into its `dev` and `heldout` halves."""
    pools = [load_checked_pool(settings)]
    if settings.passages:
        pools.append(load_checked_pool(settings.for_source(settings.passages, limit=settings.passages_limit)))
    asked, lost = _questions(pools)
    chat = open_writer(settings, len(asked), ", or do without a judge: --no-judge") if settings.judge else None
    encoder = Embedder(settings.encoder, device=settings.device)
    corpus = Corpus(DataSettings(data=settings.corpus, columns=settings.corpus_columns))

    provenance = {"data_hash": digest_items(asked), "corpus_hash": corpus.digest, "chat_model": chat and chat.identity}
    provenance["encoder_revision"] = encoder.source.revision
    with open_run("pool retrieve", settings, outputs=POOL_OUTPUTS, provenance=provenance, items=asked) as run:
        found = retrieve(asked, corpus, encoder, with_options=settings.with_options, journal=run.journal)
        lost += [Lost(item.uid, NO_NEIGHBOUR[item.label]) for item, new in zip(asked, found, strict=True) if not new]
        credit = f"{public_name(settings.encoder)} from {public_name(settings.corpus)}"
        items = [replace(item, extra={**item.extra, "retrieved_by": credit}) for item in found if item]
        notes = [f"The corpus has {corpus.size:,} captions."]
        if corpus.incomplete_rows:
            notes.append(f"{corpus.incomplete_rows:,} of its rows lack an image or a caption, and are left out.")
        if trained := sum(item.split == "train" for item in items):
            notes.append(f"{trained:,} items are from a train split: do not test a vector that was trained on it here.")
        if chat:
            chat.store_with_run(run.journal)
            items = _judged(items, chat, settings, lost)
        notes.append(chat.account if chat else "No judge ran, so a caption may give its item's answer away.")
        vision = sum(item.label == "vision" for item in items)
        notes.append(f"The pool has {vision:,} vision and {len(items) - vision:,} text items.")
        halved = make_splits(items, dict.fromkeys(HALVES, 0.5), settings.seed)
        return publish_pool(run, "Retrieved pool", halved, lost, notes, [note for pool in pools for note in pool.notes])


def _questions(pools: Sequence[Pool]) -> tuple[list[Item], list[Lost]]:
    questions: dict[str, Item] = {}
    lost = []
    for pool in pools:
        source = public_name(pool.name)
        domain = unzipped(Path(source)).stem
        prefix = "passage-" if any(item.uid in questions for item in pool.items) else ""
        for item in pool.items:
            if item.media if item.label == "vision" else item.caption:
                extra = {"source_benchmark": source, **item.extra}
                named = replace(item, uid=prefix + item.uid, domain=item.domain or domain, extra=extra)
                if questions.setdefault(named.uid, named) is not named:
                    raise item.error(f"the uid {named.uid} is in both sets of questions")
            else:
                lost.append(Lost(item.uid, "it has no image or passage to be answered from"))
    if not questions:
        raise MogrError("no question has an image or a passage")
    return list(questions.values()), lost


def _judged(items: Sequence[Item], chat: Chat, settings: PoolRetrieveSettings, lost: list[Lost]) -> list[Item]:
    """The items that the judge clears. The others are added to `lost`."""
    with closing(chat):
        leaks = fill(list(map(leak_form, items)), chat, settings, "Judging")
    cleared = []
    for item, leak in zip(items, leaks, strict=True):
        if isinstance(leak, Failure):
            lost.append(Lost(item.uid, *leak))
        elif leak:
            lost.append(Lost(item.uid, "the judge found a leak", item.extra["distractor_image_caption"]))
        else:
            cleared.append(replace(item, extra={**item.extra, "judged_by": public_name(chat.name)}))
    return cleared
