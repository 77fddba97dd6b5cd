"""A registry's costs with many references and many works, and its placement of close-ups."""

import statistics
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np

import artauth
from artauth.craquelure.filters import resize_image
from artauth.craquelure.photo import Photo, read_gray_image
from artauth.craquelure.registry.chain import Chain
from artauth.craquelure.registry.entries import ReferenceAdded
from artauth.craquelure.registry.fingerprint import FingerprintFile, write_fingerprint
from artauth.craquelure.registry.placement import extract_close_up_features, locate_close_up
from artauth.craquelure.registry.records import Reference
from artauth.craquelure.registry.signing import load_signing_key
from artauth.craquelure.registry.store import HISTORY_FILE, RecordStore, compute_work_key
from artauth.craquelure.simulation import camera, surfaces
from artauth.io.storage import StoragePath

REFERENCE_COUNT = 20
WORK_COUNT = 100_000
_REFERENCE_SIDE = 640
_QUERY_SIDE = 512
_QUERY_COUNT = 5


def measure_many_references(_data_directory: Path, scratch_directory: Path) -> dict:
    """Time `verify_work` against one reference, 20 areas, and 20 photographs of one area."""
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)

    def generate_surface(seed: int) -> np.ndarray:
        return surfaces.generate_cracked_surface(seed, _REFERENCE_SIDE, _REFERENCE_SIDE)

    def save_image(name: str, gray: np.ndarray) -> Path:
        cv2.imwrite(str(path := scratch_directory / f"{name}.jpg"), gray)
        return path

    rows = ["path,work,area,captured"]
    for work_id, count in ("one", 1), ("areas", REFERENCE_COUNT), ("repeats", REFERENCE_COUNT):
        for index in range(count):
            seed = {"one": 100, "areas": index, "repeats": 101}[work_id]
            path = save_image(
                f"{work_id}-{index}", camera.simulate_capture(rng, generate_surface(seed))
            )
            year = 2000 + index * (work_id == "repeats")
            rows.append(f"{path.name},{work_id},area {seed},{year}")
    (catalog := scratch_directory / "works.csv").write_text("\n".join(rows))
    registry = scratch_directory / "registry"
    artauth.fingerprint_images(catalog, registry, options=artauth.RunOptions(threads=1))

    works = artauth.open_record_store(registry).read_all_works()
    figures: dict = {"flagged": sum(bool(item.flags) for work in works for item in work.references)}
    for kind in "genuine", "stranger":
        seconds: dict[str, list[float]] = {}
        verdicts: dict[str, list[str]] = {}
        for index in range(_QUERY_COUNT + 1):
            for work_id, seed in ("one", 100), ("areas", 3 * index), ("repeats", 101):
                surface = generate_surface(seed if kind == "genuine" else 200 + index)
                query = save_image(
                    "query", camera.simulate_second_photo(surface, index, side=_QUERY_SIDE)
                )
                start_time = time.process_time()
                verdict = artauth.verify_work(registry, work_id, query).verdict
                if index:  # The first round loads the model.
                    seconds.setdefault(work_id, []).append(time.process_time() - start_time)
                    verdicts.setdefault(work_id, []).append(verdict)
        medians = {work_id: statistics.median(values) for work_id, values in seconds.items()}
        figures[kind] = {
            work_id: {
                "cpu_seconds": round(median, 3),
                "ratio": round(median / medians["one"], 2),
                "verdicts": sorted({*verdicts[work_id]}),
            }
            for work_id, median in medians.items()
        }
    return figures


def measure_placement(data_directory: Path, scratch_directory: Path) -> dict:
    """Locate simulated close-ups of real photographs on reduced copies, and on the wrong ones."""
    cv2.setNumThreads(1)
    paths = [
        *sorted(data_directory.glob("craquelure/large/*.*g")),
        *sorted(data_directory.glob("field/close-ups/*__a.jpg")),
    ]
    grays, model, figures = [*map(read_gray_image, paths)], artauth.CrackModel.open(), {}
    rng = np.random.default_rng(0)
    for scale in 0.5, 0.25, 0.125:
        overviews, counts = [], Counter[str]()
        for index, gray in enumerate(grays):
            path = StoragePath.from_uri(scratch_directory / f"{scale}-{index}.print")
            overview = camera.simulate_capture(rng, resize_image(gray, scale))
            write_fingerprint(path, Photo(overview, model))
            overviews.append(FingerprintFile(path))
        for index, gray in enumerate(grays):
            for seed in range(12):
                center = rng.uniform(280, np.array(gray.shape[::-1]) - 280)
                photo = camera.simulate_second_photo(gray, seed, side=384, center=tuple(center))
                close_up = extract_close_up_features(photo)
                outline = locate_close_up(close_up, overviews[index])
                error = outline and np.linalg.norm(np.mean(outline, axis=0) / scale - center)
                counts["not_found" if not outline else "found" if error < 20 else "misplaced"] += 1
                counts["on_another_work"] += bool(locate_close_up(close_up, overviews[index - 1]))
        figures[f"{round(384 * scale)} px on the overview"] = dict(counts)
    return figures


def measure_listing(_data_directory: Path, scratch_directory: Path) -> dict:
    """Time pages and searches of 100,000 works, which have signed histories but no images."""
    with artauth.open_registry(scratch_directory / "registry", create=True) as registry:
        store = RecordStore(registry.store.directory)
    signing_key = load_signing_key(store.directory)
    for index in range(WORK_COUNT):
        reference = Reference(
            work=f"SK-{index:06}",
            image=f"{index}.jpg",
            sha256=f"{index:064}",
            width=512,
            height=512,
            title=f"Landscape number {index}",
            artist=f"Painter{index % 1000:03}",
            enrolled_at="2026-01-01T00:00Z",
            enrolled_by="registrar",
        )
        chain = Chain()
        chain.append(ReferenceAdded(record=reference, by="").model_dump(mode="json"), signing_key)
        directory = Path(store.works_directory.path, compute_work_key(reference.work))
        directory.mkdir(parents=True)
        (directory / HISTORY_FILE).write_text(chain.model_dump_json())

    def measure_call(function: Callable[[], object]) -> dict:
        read_count, read_chain = 0, RecordStore.read_chain

        def count_read(self: RecordStore, work_key: str) -> Chain | None:
            nonlocal read_count
            read_count += 1
            return read_chain(self, work_key)

        with patch.object(RecordStore, "read_chain", count_read):
            start_time = time.process_time()
            function()
            seconds = time.process_time() - start_time
        return {"cpu_seconds": round(seconds, 3), "histories_read": read_count}

    figures = {"works": WORK_COUNT, "rebuild_listing": measure_call(store.listing.compact)}
    store.set_withdrawn("SK-000007", True)  # A registry in use has changes since its snapshot.
    return figures | {
        "first_page": measure_call(store.list_works),
        "last_page": measure_call(lambda: store.list_works(offset=WORK_COUNT - 50)),
        "search": measure_call(lambda: store.list_works("painter042 landscape")),
    }
