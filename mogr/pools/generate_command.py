"""`mogr pool generate`, which has a VLM write questions for image-caption pairs."""

import hashlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from mogr.config import takes
from mogr.data.pairs import stream_pairs, usable
from mogr.data.pool import Skipped
from mogr.data.release import with_splits
from mogr.data.tables.files import unzipped
from mogr.errors import MogrError
from mogr.paths import public_name
from mogr.pools.config import PoolGenerateSettings
from mogr.pools.generation import question_tasks, shuffled
from mogr.pools.output import FAILURES, POOL_OUTPUTS, BuiltPool, FailedItem, open_writer, publish_pool
from mogr.pools.structured_replies import Failure, ask_and_parse
from mogr.runs.folder import open_run

NONE_USABLE = (
    f"Read the replies in {FAILURES}. If they are cut off, raise --reply-tokens, or else try a stronger --model."
)


@takes(PoolGenerateSettings)
def pool_generate(settings: PoolGenerateSettings) -> BuiltPool:
    """Write one vision item and one text item for each image-caption pair. Check them with `pool_certify`."""
    if (rows := stream_pairs(settings)) is None:
        raise MogrError(f"{settings.data} holds questions already, and generate starts from image-caption pairs")
    skipped: list[Skipped] = []
    pairs = [pair for _, pair in usable(rows, skipped if settings.skip_broken else None)]
    if not pairs:
        raise MogrError(f"{settings.data} has no usable pair")
    tasks = question_tasks(pairs)
    chat = open_writer(settings, len(tasks))
    if not chat.sees:
        raise MogrError(f"{settings.model} cannot see images: give a VLM with --model")

    provenance = {"chat_model": chat.identity, "data_hash": hashlib.sha256(" ".join(tasks).encode()).hexdigest()}
    with open_run("pool generate", settings, outputs=POOL_OUTPUTS, provenance=provenance, items=pairs) as run:
        chat.store_with_run(run.journal)
        with closing(chat):
            results = dict(zip(tasks, ask_and_parse(list(tasks.values()), chat, settings, "Questions"), strict=True))
        failed = [FailedItem(row.origin, "a broken pair", row.reason) for row in skipped]
        failed += [FailedItem(uid, *result) for uid, result in results.items() if isinstance(result, Failure)]
        credits = {"written_by": public_name(chat.name), "source_benchmark": public_name(settings.data)}
        domain = settings.domain or unzipped(Path(credits["source_benchmark"])).stem
        written = [
            replace(item, domain=domain, extra={**item.extra, **credits})
            for item in results.values()
            if not isinstance(item, Failure)
        ]
        items = with_splits(shuffled(written, settings.seed), settings.seed)
        advice = "Check them next with `mogr pool certify`." if items else NONE_USABLE
        finding = f"The model was asked for {len(tasks):,} questions, and wrote {len(items):,} usable ones. {advice}"
        return publish_pool(run, "Generated questions", finding, items, failed, [chat.account])
