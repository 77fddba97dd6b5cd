"""`artauth wikiart`: rebuild the dataset of Dobbs et al. (2022) as a collection."""

import re
from collections import Counter
from typing import NamedTuple, TypedDict

from artauth.datasets.records import Collection, Skipped
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.run import Run, open_run
from artauth.distributed.run_record import RunRecord
from artauth.distributed.units import select_pending_units
from artauth.errors import InputError
from artauth.io.storage import PathOrUri, compute_key
from artauth.io.tables import write_csv
from artauth.reports.html import write_report
from artauth.workflows.settings import WIKIART_MIN_WORKS, WIKIART_URL
from artauth.workflows.wikiart_client import WikiArtClient

_CATALOG_FILE = "catalogue.csv"


class WikiArtSettings(TypedDict):
    """The `settings` of `run.json`. `site` is a hash, since a URL can contain credentials."""

    min_works: int
    site: str


class WikiArtSummary(TypedDict):
    """The `summary` of `run.json`."""

    images: int
    artists: int


class _CatalogRow(NamedTuple):
    path: str
    artist: str
    title: str | None


def download_wikiart(
    out: PathOrUri,
    *,
    min_works: int = WIKIART_MIN_WORKS,
    site: str = WIKIART_URL,
    options: RunOptions = DEFAULT_OPTIONS,
) -> RunRecord:
    """Download the RGB images of each public-domain artist with at least `min_works` works.

    `out` gets a directory for each artist, and `catalogue.csv`. If `WIKIART_ACCESS_CODE` and
    `WIKIART_SECRET_CODE` are set, the client logs in first. A rerun requests only what is missing.
    """
    with open_run(
        out,
        command="wikiart",
        collection=Collection("WikiArt", ()),
        settings=WikiArtSettings(min_works=min_works, site=compute_key(site)),
        outputs=[_CATALOG_FILE],
        options=options,
        in_process=True,
    ) as run:
        client = WikiArtClient(site, run.state_directory / "lists")
        urls = _list_image_urls(run, client, min_works)
        rows, request_count = _download_missing_images(run, client, urls)
        write_csv(run.output_directory / _CATALOG_FILE, _CatalogRow._fields, rows)
        image_counts = Counter(row.artist for row in rows)
        write_report(
            run.output_directory,
            "wikiart.html",
            name="WikiArt",
            skipped=run.skipped,
            image_counts=image_counts,
        )
        summary = WikiArtSummary(images=len(rows), artists=len(image_counts))
        return run.finish(computed=request_count, reused=len(urls) - request_count, summary=summary)


def _list_image_urls(run: Run, client: WikiArtClient, min_works: int) -> dict[_CatalogRow, str]:
    """Return the URL of each image by the artists with at least `min_works` works."""
    urls = {}
    artists = client.list_artists()
    for done_count, artist in enumerate(artists, start=1):
        try:
            paintings = client.list_paintings(artist)
        except (InputError, ConnectionError) as error:
            _defer_download(run, client, artist.slug, error)
        else:
            directory = "-".join(re.findall(r"\w+", artist.slug)) or compute_key(artist.slug)
            for painting in paintings if len(paintings) >= min_works else ():
                suffix = ".png" if painting.image_url.lower().endswith(".png") else ".jpg"
                path = f"{directory}/{painting.content_id}{suffix}"
                urls[_CatalogRow(path, artist.name, painting.title)] = painting.image_url
        _report_progress(run, "Listing artists", done_count, len(artists))
    return urls


def _download_missing_images(
    run: Run, client: WikiArtClient, urls: dict[_CatalogRow, str]
) -> tuple[list[_CatalogRow], int]:
    """Return the rows whose image is now stored, and the number of images that were requested.

    The reason for rejecting an image is stored, so that a rerun does not request it again.
    """
    missing_rows = set(select_pending_units(urls, lambda row: [run.output_directory / row.path]))
    stored_rows, request_count = [], 0
    for done_count, (row, url) in enumerate(urls.items(), start=1):
        rejection_path = run.state_directory / "refused" / compute_key(row.path)
        if row in missing_rows and not rejection_path.exists():
            request_count += 1
            try:
                (run.output_directory / row.path).write(client.download_image(url))
                missing_rows.remove(row)
            except InputError as error:
                rejection_path.write(str(error))
            except ConnectionError as error:
                _defer_download(run, client, row.path, error)
        if row not in missing_rows:
            stored_rows.append(row)
            client.last_image_url = url
        elif rejection_path.exists():
            run.skip_unreadable([Skipped(row.path, rejection_path.read().decode())])
        _report_progress(run, "Downloading", done_count, len(urls))
    return stored_rows, request_count


def _defer_download(run: Run, client: WikiArtClient, name: str, error: Exception) -> None:
    """Skip the artist or image `name` until the next run. Raise if the site is down."""
    client.record_failure_and_detect_outage(error)
    run.skip_unreadable([Skipped(name, f"{error}; a rerun will try again")])


def _report_progress(run: Run, stage: str, done_count: int, total_count: int) -> None:
    """Call the progress callback directly, since creating `run.executor` can connect to Ray."""
    if run.options.progress:
        run.options.progress(stage, done_count, total_count)
