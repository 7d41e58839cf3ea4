"""CV-Bench, as Parquet with its images or as JSON Lines beside them."""

from collections.abc import Sequence

from mogr.data.item import Item
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow


class CVBench(Reader):
    """Reads CV-Bench."""

    format = "cv-bench"
    columns = ("type", "task", "question", "choices", "answer", "prompt", "source")
    source_columns = ("filename", "source_filename")

    def uid(self, row: TableRow) -> str:
        """Return the row's type, 2D or 3D, and its number, since each type has a file of its own."""
        return f"{row.required('type')}-{row.required('idx') if 'idx' in row.columns else row.ordinal}"

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the stem and the options. The row's `prompt` only repeats them, and is dropped."""
        question = super().question(row)
        row.take("prompt")
        return question

    def category(self, row: TableRow) -> str | None:
        """Return the task, such as Count or Depth."""
        return row.name("task")

    def remarks(self, items: Sequence[Item]) -> list[str]:
        """Return how the official score differs from accuracy."""
        return [
            "CV-Bench's official score is not plain accuracy. It averages the sources ADE20K and COCO, and then that"
            " and Omni3D. For their accuracies, give evaluate --group-by source."
        ]
