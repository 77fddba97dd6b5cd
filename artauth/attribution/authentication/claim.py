"""Judge a model's outputs against the claim that an image is by one artist."""

from dataclasses import dataclass
from typing import Self

from artauth.attribution.authentication.calibration import OperatingPoint, count_required_impostors
from artauth.attribution.calibration import Scores
from artauth.attribution.decision import Reason
from artauth.attribution.model import CANDIDATE_COUNT, ArtistModel
from artauth.attribution.schemas import Attribution, Authentication, Verdict
from artauth.errors import InputError

_MIN_FALSE_ACCEPT_RATE, _MAX_FALSE_ACCEPT_RATE = 1e-6, 0.5


@dataclass(frozen=True)
class Claim:
    """The claim that images are by class `label` of `model`, and its `operating_point`."""

    model: ArtistModel
    label: int
    false_accept_rate: float
    operating_point: OperatingPoint

    @classmethod
    def from_options(cls, model: ArtistModel, artist: str, false_accept_rate: float) -> Self:
        """Raise `InputError` if `model` cannot test `artist`, or the rate is out of range."""
        if not _MIN_FALSE_ACCEPT_RATE <= false_accept_rate <= _MAX_FALSE_ACCEPT_RATE:
            raise InputError(
                f"--false-accept-rate {false_accept_rate:g} is out of range; pass a fraction from "
                f"{_MIN_FALSE_ACCEPT_RATE:g} to {_MAX_FALSE_ACCEPT_RATE:g}, such as 0.05"
            )
        label = model.find_label(artist)
        calibration = model.authentication_calibration
        point = calibration.compute_operating_point(label, false_accept_rate)
        return cls(model, label, false_accept_rate, point)

    def build_authentication(self, attribution: Attribution, outputs: Scores) -> Authentication:
        """Return the verdict on one image, from its `attribution` and the graph's `outputs`."""
        manifest, point = self.model.bundle.manifest, self.operating_point
        artist = manifest.labels[self.label]
        rivals = [candidate for candidate in attribution.candidates if candidate.artist != artist]
        verdict, reason = self._decide_verdict(attribution, outputs)
        return Authentication(
            **attribution.model_dump(include={"image", "canvas", "painting_count", "notes"}),
            artist=artist,
            verdict=verdict,
            reason=reason,
            false_accept_rate=self.false_accept_rate,
            genuine_accept_rate=point.genuine_accept_rate,
            genuine_count=point.genuine_count,
            impostor_count=point.impostor_count,
            impostors=[manifest.labels[label] for label in point.impostor_labels],
            imitation_count=manifest.imitation_count,
            rivals=rivals[: CANDIDATE_COUNT - 1],
            learnt=attribution.learnt,
        )

    def _decide_verdict(
        self, attribution: Attribution, outputs: Scores
    ) -> tuple[Verdict, str | None]:
        manifest, point = self.model.bundle.manifest, self.operating_point
        if attribution.reason in {Reason.BLANK, Reason.CLOSE_UP, Reason.OUTLIER}:
            return "inconclusive", attribution.reason
        if attribution.reason == Reason.IMITATION:
            return "inconsistent", attribution.reason
        claim_scores = manifest.decision_rule.compute_claim_scores(outputs)
        scale = self.model.authentication_calibration.scale
        score = scale.standardize_scores(claim_scores)[self.label]
        artist, top_artist = manifest.labels[self.label], attribution.candidates[0].artist
        is_accepted = point.threshold is not None and score > point.threshold
        if attribution.artist not in {None, artist}:
            return "inconsistent", f"the image is closer to the works of {top_artist}"
        if not is_accepted and score < point.inconsistent_below:
            return "inconsistent", f"few genuine works are as unlike the other works of {artist}"
        if point.threshold is None:
            return "inconclusive", self._describe_missing_impostors()
        if not is_accepted:
            return "inconclusive", (
                f"over {100 * self.false_accept_rate:g}% of the closest impostors score as high, "
                f"and so do some works by {artist}"
            )
        if attribution.learnt:
            return "inconclusive", (
                "the image is a training work or a close copy of one, so its score only repeats "
                "that work's label"
            )
        return "consistent", None

    def _describe_missing_impostors(self) -> str:
        rate, count = f"{100 * self.false_accept_rate:g}%", self.operating_point.impostor_count
        if not count:
            return (
                f"the model has too few artists to support a false accept rate of {rate}; train on "
                "three or more, including similar ones"
            )
        return (
            f"there are too few works to support a false accept rate of {rate}: it needs "
            f"{count_required_impostors(self.false_accept_rate):,} by similar artists, and the "
            f"model has {count:,}"
        )
