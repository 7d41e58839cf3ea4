"""`mogr pool retrieve`, which finds natural distractors for existing questions in a corpus."""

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
from mogr.data.wording import counted
from mogr.errors import MogrError
from mogr.models.chat import Chat
from mogr.models.embedder import Embedder
from mogr.paths import public_name
from mogr.pools.config import PoolRetrieveSettings
from mogr.pools.output import POOL_OUTPUTS, BuiltPool, FailedItem, open_writer, publish_pool
from mogr.pools.retrieval import NEIGHBOURS, leak_task, retrieve
from mogr.pools.structured_replies import Failure, ask_and_parse
from mogr.runs.folder import open_run

NO_NEIGHBOUR = {
    "vision": f"its {NEIGHBOURS} nearest captions are all its own image's",
    "text": f"the images of its {NEIGHBOURS} nearest captions are missing, corrupt or its own",
}


@takes(PoolRetrieveSettings)
def pool_retrieve(settings: PoolRetrieveSettings) -> BuiltPool:
    """Give each question a distracting caption or image from a corpus, and split them into `dev` and `heldout`."""
    pools = [load_checked_pool(settings)]
    if settings.passages:
        pools.append(load_checked_pool(settings.for_source(settings.passages, limit=settings.passages_limit)))
    asked, failed = _questions(pools)
    chat = open_writer(settings, len(asked), ", or do without a judge by --no-judge") if settings.judge else None
    encoder = Embedder(settings.encoder, device=settings.device)
    corpus = Corpus(DataSettings(data=settings.corpus, columns=settings.corpus_columns))

    provenance = {"data_hash": digest_items(asked), "corpus_hash": corpus.digest, "chat_model": chat and chat.identity}
    provenance["encoder_revision"] = encoder.source.revision
    with open_run("pool retrieve", settings, outputs=POOL_OUTPUTS, provenance=provenance, items=asked) as run:
        # A search that was stored with other embeddings must not be continued with these.
        journal = run.journal / f"search-{encoder.version}"
        found = retrieve(asked, corpus, encoder, with_options=settings.with_options, journal=journal)
        failed += [
            FailedItem(item.uid, NO_NEIGHBOUR[item.label]) for item, new in zip(asked, found, strict=True) if not new
        ]
        credit = f"{public_name(settings.encoder)} from {public_name(settings.corpus)}"
        items = [replace(item, extra={**item.extra, "retrieved_by": credit}) for item in found if item]
        notes = [f"The corpus has {corpus.size:,} captions."]
        if corpus.incomplete_rows:
            notes.append(f"mogr left out {counted(corpus.incomplete_rows, 'row')} of it without an image or a caption.")
        if trained := sum(item.split == "train" for item in items):
            notes.append(
                f"The pool takes {counted(trained, 'item')} from a train split. Do not use it to test a robustness "
                "vector that was trained on that split."
            )
        if chat:
            chat.store_with_run(run.journal)
            items = _judged(items, chat, settings, failed)
        notes.append(chat.account if chat else "No judge ran, so a caption may give its item's answer away.")
        vision = sum(item.label == "vision" for item in items)
        finding = (
            f"mogr retrieved a distracting caption for {counted(vision, 'vision item')} and a distracting image for "
            f"{counted(len(items) - vision, 'text item')}. It left out {counted(len(failed), 'other question')}."
        )
        halved = make_splits(items, dict.fromkeys(HALVES, 0.5), settings.seed)
        source_notes = [note for pool in pools for note in pool.notes]
        return publish_pool(run, "Retrieved pool", finding, halved, failed, notes, source_notes)


def _questions(pools: Sequence[Pool]) -> tuple[list[Item], list[FailedItem]]:
    questions: dict[str, Item] = {}
    failed = []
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
                failed.append(FailedItem(item.uid, "it has no image or passage to be answered from"))
    if not questions:
        raise MogrError("no question has an image or a passage")
    return list(questions.values()), failed


def _judged(items: Sequence[Item], chat: Chat, settings: PoolRetrieveSettings, failed: list[FailedItem]) -> list[Item]:
    """The items that the judge clears. The others are added to `failed`."""
    with closing(chat):
        leaks = ask_and_parse(list(map(leak_task, items)), chat, settings, "Judging")
    cleared = []
    for item, leak in zip(items, leaks, strict=True):
        if isinstance(leak, Failure):
            failed.append(FailedItem(item.uid, *leak))
        elif leak:
            failed.append(FailedItem(item.uid, "the judge found a leak", item.extra["distractor_image_caption"]))
        else:
            cleared.append(replace(item, extra={**item.extra, "judged_by": public_name(chat.name)}))
    return cleared
