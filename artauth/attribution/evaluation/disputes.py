"""Find disputed labels: those for which a model predicts another artist with probability > 0.5."""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from artauth.attribution.manifest import TrainingImageRecord
from artauth.datasets.labels import normalize_label
from artauth.io.storage import StoragePath
from artauth.io.tables import write_csv

DISPUTED_FILE = "disputed.csv"

_DISPUTE_THRESHOLD = 0.5


class LabelCheck(NamedTuple):
    """An image's label, and the artist (`said`) predicted by a model that was not fitted to it.

    The field names are the columns of `disputed.csv`.
    """

    image: str
    label: str
    said: str | None
    probability: float
    out_of_fold: bool

    @property
    def is_disputed(self) -> bool:
        """Whether the prediction contradicts `label`."""
        if not self.said or self.probability <= _DISPUTE_THRESHOLD:
            return False
        return normalize_label(self.said) != normalize_label(self.label)


def check_training_label(record: TrainingImageRecord) -> LabelCheck:
    """Return the label check that training stored for `record`."""
    return LabelCheck(
        record.image,
        record.artist,
        record.predicted_artist,
        record.probability,
        out_of_fold=record.in_training_set,
    )


def filter_disputed_labels(checks: Iterable[LabelCheck]) -> list[LabelCheck]:
    """Return the `checks` that dispute their label, in descending order of probability."""
    disputed = (check for check in checks if check.is_disputed)
    return sorted(disputed, key=attrgetter("probability"), reverse=True)


def write_disputed_csv(output_directory: StoragePath, disputed: Iterable[LabelCheck]) -> None:
    """Write `DISPUTED_FILE`."""
    write_csv(output_directory / DISPUTED_FILE, LabelCheck._fields, disputed)
