"""Files stored answers under the questions that they answer, so that a changed rerun never reads the wrong ones."""

import hashlib
import json
from collections.abc import Sequence

from mogr.data.pool import digest_items
from mogr.models.conditions import Query
from mogr.models.layouts import Layout
from mogr.runs.journal import Journal


def journal_for(queries: Sequence[Query], journal: Journal, layouts: Sequence[Layout] = ()) -> Journal:
    """Return the part of a journal that holds the answers to exactly these queries.

    Args:
        queries: The items, each with its condition.
        journal: The journal of one model at one setting.
        layouts: The layouts that the queries are asked in, if not in the run's own.
    """
    asked = [digest_items([item for item, _ in queries]), [condition for _, condition in queries]]
    content = json.dumps([*asked, *(layout.record for layout in layouts)])
    return journal / hashlib.sha256(content.encode()).hexdigest()[:16]
