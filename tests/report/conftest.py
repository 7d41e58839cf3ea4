import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest


class Page(HTMLParser):
    """A written report as a browser reads it."""

    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.attributes, self.pictures, self.files = "", set(), set(), [], {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        named = dict(attributes)
        self.tags.add(tag)
        self.attributes |= named.keys()
        if uri := named.get("src") or named.get("href"):
            assert uri.startswith("data:")
            content = base64.b64decode(uri.partition(",")[2])
            if tag == "a":
                self.files[named["download"]] = content
            elif uri.startswith("data:image/jpeg"):
                self.pictures.append(content)

    def handle_data(self, text):
        self.text += text

    def saved(self, suffix):
        return [content for name, content in self.files.items() if name.endswith(suffix)]

    @property
    def plot_text(self):
        """Each label of each figure. Mathematics would be split into spans, and so be missing here."""
        plots = map(ElementTree.fromstring, self.saved(".svg"))
        return [label.text or "" for plot in plots for label in plot.iterfind(".//{*}text")]


@pytest.fixture
def opened(tmp_path):
    def write(report):
        report.write(tmp_path / "report.html")
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return write
