"""The command `mogr sae release`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mogr.config import takes
from mogr.report.cards import CARD
from mogr.runs.folder import open_run
from mogr.sae.config import SaeReleaseSettings
from mogr.sae.release import CHECKSUMS, SaeToRelease, shared_metadata, upload, write_release
from mogr.sae.stored import find_saes


@dataclass(frozen=True)
class Release:
    """What `mogr.sae_release` returns: the files written, the repository if there was an upload, and the folder."""

    files: list[str]
    uploaded_to: str | None
    out: Path


@takes(SaeReleaseSettings)
def sae_release(settings: SaeReleaseSettings) -> Release:
    """Write trained SAEs as a folder for the hub, and upload it if asked to."""
    saes = [SaeToRelease.read(folder, settings.pages) for folder in find_saes(settings.saes)]
    metadata = shared_metadata(saes)
    provenance = {name: metadata[name] for name in ("model_revision", "data_hash")}
    provenance["saes_hash"] = [sae.digest for sae in saes]
    outputs = (*(sae.name for sae in saes), CARD, CHECKSUMS)
    # A folder may be looked over first and uploaded afterwards.
    with open_run("sae release", replace(settings, upload=None), outputs=outputs, provenance=provenance) as run:
        files = write_release(
            saes, run.folder, license=settings.license, repo=settings.upload, examples=settings.publish_examples
        )
        print(f"The release is in {run.folder}", *_page_notes(saes, settings.publish_examples), sep="\n")
        if settings.upload:
            upload(run.folder, files, settings.upload)
            print(f"It was uploaded to {settings.upload}")
        return Release(files, settings.upload, run.folder)


def _page_notes(saes: list[SaeToRelease], examples: bool) -> Iterator[str]:
    if bare := [sae.name for sae in saes if not sae.features]:
        yield f"No page of features was found for {', '.join(bare)}: run `mogr sae features`, and give --pages."
    if len(bare) < len(saes) and examples:
        yield (
            "Its pages of features hold text, ids and small copies of images from your data. Look through them, and "
            "check the data's terms, before you make the release public."
        )
    elif len(bare) < len(saes):
        yield (
            "Its pages of features hold no text or image from your data. To include the examples on which the features "
            "fire, add --publish-examples."
        )
