"""A-OKVQA, beside COCO's folders or as the hub's copy with images."""

from mogr.data.image import Image
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow


class AOKVQA(Reader):
    """Reads A-OKVQA."""

    format = "aokvqa"
    columns = ("question_id", "choices", "difficult_direct_answer")

    def images(self, row: TableRow) -> list[Image | None]:
        """Return the embedded image or, without one, the COCO photo that `image_id` names."""
        if "image_id" not in row.columns or row.peek("image"):
            return super().images(row)
        name = f"{row.required('image_id'):0>12}.jpg"
        return [self.image_file(f"{row.required('split')}2017/{name}", name)]
