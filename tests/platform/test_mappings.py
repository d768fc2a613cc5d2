from hypothesis import given
from hypothesis import strategies as st

from eigentwin.platform.mappings import add_prefix, merge_nested, select_prefixed

entries = st.dictionaries(st.text("ab."), st.integers())


@given(entries, entries)
def test_selecting_a_prefix_inverts_adding_it(first, second):
    combined = add_prefix("a.", first) | add_prefix("ab.", second)
    assert select_prefixed("a.", combined) == first
    assert select_prefixed("ab.", combined) == second


def test_dicts_merge_by_key_and_other_values_are_replaced():
    base = {"a": {"x": 1, "y": [1, 2]}, "b": {"x": 1}}
    update = {"a": {"y": [3]}, "b": {"y": 2}}
    assert merge_nested(base, update) == {"a": {"x": 1, "y": [3]}, "b": {"x": 1, "y": 2}}
    assert merge_nested(base, update, lambda key_path, *_: key_path == ("b",))["b"] == {"y": 2}
    assert base == {"a": {"x": 1, "y": [1, 2]}, "b": {"x": 1}}
