"""`mogr pool draw`."""

from dataclasses import replace

from mogr.commands.pools import POOL_OUTPUTS, BuiltPool, publish_pool
from mogr.commands.run import open_run
from mogr.commands.settings import PoolDrawSettings
from mogr.data.drawn.pool import SUBSETS, draw_pool
from mogr.settings import takes


@takes(PoolDrawSettings)
def pool_draw(settings: PoolDrawSettings) -> BuiltPool:
    """Write the built-in pool, with its pictures."""
    drawn = draw_pool(settings.size, settings.seed, SUBSETS[settings.subset][1])
    items = [replace(item, extra={**item.extra, "written_by": "mogr's generator"}) for item in drawn]
    with open_run("pool draw", settings, outputs=POOL_OUTPUTS, sources={}) as run:
        note = f"Drawn with seed {settings.seed}, by no model. Each item has one grounded modality by construction."
        return publish_pool(run, "The drawn pool", items, [], [note])
