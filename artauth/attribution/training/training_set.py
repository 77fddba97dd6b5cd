"""What a head is fitted to: a record and features per image, without any pixels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from artauth.attribution.calibration import Labels
from artauth.attribution.manifest import TrainingImageRecord
from artauth.attribution.training.feature_table import FeatureTable

IMITATION_LABEL = -1


@dataclass(frozen=True)
class TrainingSet:
    """Genuine works and imitations.

    `features` has a row per record. `view_features` has one for each record that `has_view`,
    computed from a degraded copy of the image.
    """

    records: list[TrainingImageRecord]
    features: FeatureTable
    view_features: FeatureTable

    @cached_property
    def artists(self) -> list[str]:
        """The class names, sorted."""
        return sorted({record.artist for record in self.records if not record.is_imitation})

    @cached_property
    def labels(self) -> Labels:
        """Each record's index in `artists`, or `IMITATION_LABEL`."""
        indices = {artist: index for index, artist in enumerate(self.artists)}
        return np.array(
            [IMITATION_LABEL if row.is_imitation else indices[row.artist] for row in self.records]
        )

    @cached_property
    def group_ids(self) -> NDArray[np.intp]:
        return np.array([record.group_id for record in self.records])

    @cached_property
    def splits(self) -> NDArray[np.str_]:
        return np.array([record.split for record in self.records])

    @cached_property
    def view_sources(self) -> NDArray[np.intp]:
        """The index in `records` of each row of `view_features`."""
        return np.flatnonzero([record.has_view for record in self.records])

    def select_records(self, indices: NDArray[np.intp]) -> Self:
        """Return the records at `indices`, in that order, with their features and views."""
        viewed_indices = indices[np.isin(indices, self.view_sources)]
        return type(self)(
            [self.records[index] for index in indices],
            self.features.select_rows(indices),
            self.view_features.select_rows(np.searchsorted(self.view_sources, viewed_indices)),
        )

    def concatenate_records(self, other: Self) -> Self:
        """Return these records followed by those of `other`."""
        return type(self)(
            self.records + other.records,
            self.features.concatenate_rows(other.features),
            self.view_features.concatenate_rows(other.view_features),
        )
