"""MkDocs hooks for the pages that are not written by hand under docs/: the glossary, the README and the changelog."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from mogr.report.glossary import TERMS

ROOT = Path(__file__).resolve().parents[2]
GLOSSARY = ROOT / "docs" / "glossary.md"
GLOSSARY_OPENING = """\
<!-- `make docs` writes this page from mogr/report/glossary.py. Edit the terms there. -->

# Glossary

These are the terms that the manual and mogr's reports use. Each report also defines the ones that occur in it.

| Term | Meaning |
|---|---|
"""


def glossary_page() -> str:
    """Return the glossary as Markdown, in alphabetical order."""
    return GLOSSARY_OPENING + "".join(f"| **{term}** | {TERMS[term]} |\n" for term in sorted(TERMS, key=str.lower))


def on_pre_build(config: MkDocsConfig) -> None:
    """Bring the glossary up to date. It is kept in the repository, so that it can be read without the site."""
    if GLOSSARY.read_text(encoding="utf-8") != glossary_page():
        GLOSSARY.write_text(glossary_page(), encoding="utf-8")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README as the home page, and the changelog."""
    for source, page in (("README.md", "index.md"), ("CHANGELOG.md", "changelog.md")):
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    return files
