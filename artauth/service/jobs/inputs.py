"""The collection of a job: its uploaded images, or the rows of its uploaded catalogue."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import replace

from artauth.datasets.listing import is_catalog, open_collection
from artauth.datasets.records import Collection, ImageRecord, Skipped
from artauth.errors import InputError
from artauth.imaging.decoding import is_self_contained
from artauth.imaging.signatures import SIGNATURE_BYTES
from artauth.io.storage import StoragePath
from artauth.service.errors import translate_cli_advice
from artauth.service.jobs.schemas import JobParameters
from artauth.service.jobs.store import Job


def open_job_collection(job: Job, parameters: JobParameters) -> Collection:
    """Return the job's images, whose ids are their uploaded names.

    A catalogue can refer only to uploaded files. `parameters` fill the fields that it leaves empty.
    """
    names = job.list_file_names()
    catalog_names = [name for name in names if is_catalog(job.get_input_path(name))]
    if len(catalog_names) > 1:
        raise InputError(f"{' and '.join(catalog_names[:2])} are both catalogues; send only one")
    image_names = [name for name in names if name not in catalog_names]
    if catalog_names:
        images, skipped = _read_catalog(job, catalog_names[0], image_names, parameters.encoding)
    else:
        images, skipped = [_create_record(job, name) for name in image_names], []

    readable_images = []
    for image in images:
        with image.file.open() as file:
            if not is_self_contained(file.read(SIGNATURE_BYTES)):
                skipped.append(Skipped(image.id, "not an image in a format that the service reads"))
                continue
        if not (image.width_cm or image.height_cm or image.mpp):
            image = replace(image, width_cm=parameters.width_cm, mpp=parameters.mpp)
        readable_images.append(replace(image, work_id=image.work_id or parameters.work))
    if not readable_images:
        raise InputError(f"the job has no usable image ({': '.join(skipped[0])})")
    name = catalog_names[0] if catalog_names else f"{len(readable_images)} photographs"
    readable_images.sort(key=lambda image: image.id)
    return Collection(name, tuple(readable_images), tuple(skipped))


def find_uploaded_name(catalog_path: str, uploaded_names: list[str]) -> str | None:
    """Return the one upload whose name agrees with the end of `catalog_path`, if there is one.

    A browser sends a bare file name, or a path from the directory that the user chose.
    """
    path = _normalize_path(catalog_path)
    matches = [
        name
        for name in uploaded_names
        if path.endswith(_normalize_path(name)) or _normalize_path(name).endswith(path)
    ]
    exact_matches = [name for name in matches if _normalize_path(name) == path]
    return candidates[0] if len(candidates := exact_matches or matches) == 1 else None


def _normalize_path(path: str) -> str:
    return "/" + unicodedata.normalize("NFC", path).removeprefix("./")


def _get_base_name(path: str) -> str:
    return _normalize_path(path).rpartition("/")[2]


def _create_record(job: Job, name: str) -> ImageRecord:
    path = job.get_input_path(name)
    return ImageRecord(name, path, path.get_info().size, path.name)


def _read_catalog(
    job: Job, catalog_name: str, image_names: list[str], encoding: str
) -> tuple[list[ImageRecord], list[Skipped]]:
    catalog = job.get_input_path(catalog_name)
    names_by_stored_name = {catalog.name: catalog_name}
    names_by_base_name = defaultdict(list)
    for name in image_names:
        names_by_base_name[_get_base_name(name)].append(name)
    catalog_paths_by_name: dict[str, str] = {}

    def resolve_path(catalog_path: str) -> StoragePath:
        candidates = names_by_base_name[_get_base_name(catalog_path)]
        name = find_uploaded_name(catalog_path, candidates) or catalog_path
        first_path = catalog_paths_by_name.setdefault(name, catalog_path)
        if _normalize_path(first_path) != _normalize_path(catalog_path):
            raise InputError(
                f"the file {name!r} could be {first_path!r} or {catalog_path!r}; send the "
                "directory that contains them, or give each file its own name"
            )
        names_by_stored_name[(path := job.get_input_path(name)).name] = name
        return path

    def restore_uploaded_names(text: str) -> str:
        text = text.replace(f"{job.input_directory}/", "")
        return re.sub(r"[\w.]+\w", lambda word: names_by_stored_name.get(word[0], word[0]), text)

    try:
        collection = open_collection(catalog, encoding=encoding, resolve_path=resolve_path)
    except InputError as error:
        raise InputError(restore_uploaded_names(str(error))) from None
    images = [replace(image, id=names_by_stored_name[image.id]) for image in collection.images]
    skipped = [
        Skipped(restore_uploaded_names(path), translate_cli_advice(restore_uploaded_names(reason)))
        for path, reason in collection.skipped
    ]
    unlisted_names = set(image_names) - set(names_by_stored_name.values())
    skipped += [Skipped(name, f"no row of {catalog_name} names it") for name in unlisted_names]
    return images, sorted(skipped)
