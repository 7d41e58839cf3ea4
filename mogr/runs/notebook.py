"""Lets a notebook show a command's result as the tables and figures of its report."""

from functools import partial

import jinja2

from mogr.report.cells import cell_text
from mogr.report.page import Figure, Report, Table
from mogr.report.publishing import without_paths


def show_as(result: object, report: Report) -> None:
    """Give a result the `_repr_html_` that notebooks look for. Galleries are left to the page, as they are large."""
    sections = [
        Table(*without_paths(list(section))) if isinstance(section, Table) else section
        for section in report.sections
        if (isinstance(section, Table) and section.rows) or (isinstance(section, Figure) and section.uri)
    ]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("mogr.runs", ""), autoescape=True)
    content = without_paths(vars(report)) | {"sections": sections, "cell_text": cell_text}
    html = templates.get_template("notebook.html.jinja").render(content)
    # Between two dollar signs, as in a pair of prices, a notebook would set the text as a formula.
    html = html.replace("$", "<span>$</span>")
    vars(result)["_repr_html_"] = partial(str, html)  # Unlike a lambda, it can be pickled with the result.
