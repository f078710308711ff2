import pytest
from measured_cases import stepsim


@pytest.mark.parametrize(
    ("precision", "peak", "bits"), [("bf16", 989, 16), ("fp8", 989, 16), ("fp32", 67, 32)]
)
def test_the_ridge_is_given_with_the_width_that_it_holds_for(capsys, precision, peak, bits):
    out, _ = stepsim(capsys, "ledger", "llama-3-8b", "--set", f"training.precision={precision}")
    assert f"The ridge is at {peak / 3.35:.0f} FLOP/B in {bits} bits." in out  # the H100's datasheet
