"""Work on each distinct image or video of many items, on threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from mogr.data.item import Item, MediaFile
from mogr.errors import MogrError

THREADS = min(8, os.cpu_count() or 1)
FAULTS_SHOWN = 5

Result = TypeVar("Result")


def check_media(items: Iterable[Item]) -> None:
    """Raise one error for all the images and videos that are missing, corrupt or past a limit."""
    map_media(lambda media: media.check(), items)


def map_media(work: Callable[[MediaFile], Result], items: Iterable[Item]) -> dict[MediaFile, Result]:
    """Return the result of `work` for each distinct image or video. One error reports all failures, by row."""
    results, faults = try_media(work, items)
    if faults:
        lines = [str(item.error(cause)) for item, cause in faults.values()]
        raise MogrError(lines[0] if len(lines) == 1 else _listed(lines, len(results) + len(lines)))
    return results


def try_media(
    work: Callable[[MediaFile], Result], items: Iterable[Item]
) -> tuple[dict[MediaFile, Result], dict[MediaFile, tuple[Item, str]]]:
    """Do `work` once for each distinct image or video of the items, and return the results and the failures.

    A failure is the first item that has that image or video, and the cause.
    """
    with_media = [(media, item) for item in items for media in item.media_files]

    def attempt(media: MediaFile) -> Result | MogrError:
        try:
            return work(media)
        except MogrError as error:
            return error

    with ThreadPoolExecutor(THREADS) as threads:
        # Hashing an image that is no file reads it, which is worth doing on the threads too.
        list(threads.map(hash, {id(media): media for media, _ in with_media if not media.path}.values()))
        first_user: dict[MediaFile, Item] = {}
        for media, item in with_media:
            first_user.setdefault(media, item)
        outcomes = dict(zip(first_user, threads.map(attempt, first_user), strict=True))
    results = {media: outcome for media, outcome in outcomes.items() if not isinstance(outcome, MogrError)}
    faults = {media: (first_user[media], str(outcome)) for media, outcome in outcomes.items() if media not in results}
    return results, faults


def _listed(faults: list[str], total: int) -> str:
    rest = [f"... and {len(faults) - FAULTS_SHOWN:,} more"] if len(faults) > FAULTS_SHOWN else []
    heading = f"{len(faults):,} of {total:,} images and videos cannot be used:"
    return "\n  ".join([heading, *faults[:FAULTS_SHOWN], *rest])
