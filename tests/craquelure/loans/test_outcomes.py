import pytest

from artauth.craquelure.loans.schemas import derive_outcome
from artauth.craquelure.reasons import Reason
from artauth.craquelure.schemas import Verification


@pytest.mark.parametrize(
    ("reason", "damage", "expected"),
    [
        (Reason.NO_CRAQUELURE, "none", "condition-only"),
        (Reason.NO_CRAQUELURE, "found", "damaged"),
        (Reason.NO_CRAQUELURE, "not-assessed", "retake"),
        (Reason.BLURRED, "none", "retake"),
    ],
)
def test_outcome_of_an_inconclusive_check(reason, damage, expected):
    message = f"{reason.format_message()}; the enrolled areas are sky"
    verification = Verification(
        image="a.jpg", verdict="inconclusive", reason=message, damage=damage
    )
    assert derive_outcome(verification) == expected
