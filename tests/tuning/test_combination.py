"""A combination's fields, and their flat form in the log."""

import hashlib
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from iodc_spark.model.combination import BASELINE, Combination, SearchSpace, create_hybrid
from tests.tuning.simulation import PARAMETERS

SPACE = SearchSpace(PARAMETERS, allows_regions=True)
PLAIN_CHOICES = st.dictionaries(
    st.sampled_from(["compiler", "lanes", "level", "gcc:f1", "tunable.N"]),
    st.sampled_from(["clang-zig", "8", "O2", "on", "a=b"]),
)
# An edited store may hold any text, such as a region's values out of order.
STORED_CHOICES = st.dictionaries(
    st.sampled_from(["relay", "lanes", "region.a", "region.the left.c", "region.", "target"]),
    st.sampled_from(["on", "off", "baseline", "level=O2 lanes=8"]) | st.text("ab= (", max_size=9),
)


def format_stored_choices(choices):
    """Specifies `str(Combination(choices))` in terms of the flat form alone."""
    items = sorted(choices.items())
    tokens = [f"{key}={value}" for key, value in items if not key.startswith("region.")]
    for key, text in items:
        if key.startswith("region."):
            region = dict(token.split("=", 1) for token in text.split() if "=" in token)
            tokens.append(f"{key.removeprefix('region.')}({format_stored_choices(region)})")
    return " ".join(tokens) or "baseline"


@settings(derandomize=True, max_examples=300)
@given(STORED_CHOICES)
def test_any_stored_row_keeps_its_id_values_and_text(choices):
    combination = Combination(choices)
    sha256 = hashlib.sha256(json.dumps([choices], sort_keys=True).encode()).hexdigest()
    assert combination.id == (sha256[:12] if choices else "baseline")
    assert list(combination.flatten().items()) == sorted(choices.items())
    assert dict(combination) == choices
    assert str(combination) == format_stored_choices(choices)


@settings(derandomize=True, max_examples=200)
@given(
    PLAIN_CHOICES, st.dictionaries(st.sampled_from(["f", "a b.c"]), PLAIN_CHOICES), st.booleans()
)
def test_parsing_the_flat_form_restores_the_fields(top_level, region_choices, is_fission):
    regions = {name: Combination(choices) for name, choices in region_choices.items()}
    parsed = Combination(create_hybrid(top_level, regions, is_fission).flatten())
    assert (parsed.top_level, parsed.regions, parsed.is_fission) == (top_level, regions, is_fission)


def test_fission_has_a_fixed_form_in_the_log():
    stages = {"b": Combination({"target": "native", "lanes": "8"}), "a": BASELINE}
    combination = create_hybrid({}, stages, is_fission=True)
    expected = {"region.a": "baseline", "region.b": "lanes=8 target=native", "relay": "on"}
    assert combination.flatten() == expected
    assert str(combination) == "relay=on a(baseline) b(lanes=8 target=native)"


def test_normalization_keeps_a_hybrid_and_normalizes_its_regions():
    choices = {"relay": "on", "level": "O3", "region.a": "clang-zig:f1=on lanes=8 level=O9"}
    normalized = SPACE.normalize_choices(choices)
    assert normalized.flatten() == {"region.a": "lanes=8", "relay": "on"}
    assert SPACE.is_allowed(normalized) and not SPACE.is_allowed(Combination(choices))


def test_fission_without_stages_is_not_allowed():
    assert not SPACE.is_allowed(Combination({"relay": "on"}))
