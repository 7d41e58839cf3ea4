"""Work on each distinct image or video of many items, on threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from mogr.data.item import Item, Media
from mogr.errors import MogrError

THREADS = min(8, os.cpu_count() or 1)
FAULTS_SHOWN = 5

Result = TypeVar("Result")


def check_media(items: Iterable[Item]) -> None:
    """Raise one error for all the images and videos that are missing, corrupt or past a limit."""
    map_media(lambda media: media.check(), items)


def map_media(work: Callable[[Media], Result], items: Iterable[Item]) -> dict[Media, Result]:
    """Do `work` once for each image or video, and report all failures together with their rows."""
    first_user: dict[Media, Item] = {}
    for item in items:
        if item.media:
            first_user.setdefault(item.media, item)

    def attempt(media: Media) -> Result | MogrError:
        try:
            return work(media)
        except MogrError as error:
            return first_user[media].error(str(error))

    with ThreadPoolExecutor(THREADS) as threads:
        outcomes = dict(zip(first_user, threads.map(attempt, first_user), strict=True))
    results = {media: outcome for media, outcome in outcomes.items() if not isinstance(outcome, MogrError)}
    if faults := [str(outcome) for media, outcome in outcomes.items() if media not in results]:
        raise MogrError(faults[0] if len(faults) == 1 else _listed(faults, len(outcomes)))
    return results


def _listed(faults: list[str], total: int) -> str:
    rest = [f"... and {len(faults) - FAULTS_SHOWN:,} more"] if len(faults) > FAULTS_SHOWN else []
    heading = f"{len(faults):,} of {total:,} images and videos cannot be used:"
    return "\n  ".join([heading, *faults[:FAULTS_SHOWN], *rest])
