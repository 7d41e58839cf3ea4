"""`mogr pool draw`, which writes the built-in pool to a folder."""

from dataclasses import replace

from mogr.config import takes
from mogr.data.drawn.pool import SUBSETS, draw_pool
from mogr.data.wording import counted
from mogr.pools.config import PoolDrawSettings
from mogr.pools.output import POOL_OUTPUTS, BuiltPool, publish_pool
from mogr.runs.folder import open_run


@takes(PoolDrawSettings)
def pool_draw(settings: PoolDrawSettings) -> BuiltPool:
    """Write the built-in pool, with its pictures."""
    drawn = draw_pool(settings.size, settings.seed, SUBSETS[settings.subset][1])
    items = [replace(item, extra={**item.extra, "written_by": "mogr's generator"}) for item in drawn]
    with open_run("pool draw", settings, outputs=POOL_OUTPUTS, provenance={}) as run:
        finding = (
            f"mogr drew {counted(len(items), 'item')} with seed {settings.seed}, without using any model. Each one is "
            "built so that either its image or its caption answers it, and the other does not."
        )
        return publish_pool(run, "The drawn pool", finding, items)
