import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxwood.errors import UsageError
from boxwood.models.queries import MAX_QUERIES, Query, parse_queries


@pytest.mark.parametrize(
    "find",
    [
        "glue_tube,cap=black cap",
        " glue_tube ,\tcap = black\N{NO-BREAK SPACE} cap\r\n",
        ["glue_tube", "cap=black cap"],
        {"glue_tube": "glue tube", "cap": "black cap"},
    ],
)
def test_every_spelling_gives_the_same_queries(find):
    assert parse_queries(find) == (Query("glue_tube", "glue tube"), Query("cap", "black cap"))


@pytest.mark.parametrize(
    ("find", "cause"),
    [
        ("", "empty name"),
        ("a,,b", "empty name"),
        ("=b", "empty name"),
        ("a=", "empty description"),
        ([], "one or more"),
        ("Cap,cap=lid", "twice"),
        ("a=lid,b=Lid", "twice"),
        ("x" * 81, "81 characters"),
        ("a\0b", "control character"),
        ([3], "not text"),
        ([f"n{number}" for number in range(MAX_QUERIES + 1)], "at most 100"),
    ],
)
def test_bad_names_are_refused(find, cause):
    with pytest.raises(UsageError, match=cause):
        parse_queries(find)


@given(st.text(",= _aB\t<\N{COMBINING ACUTE ACCENT}", max_size=12))
def test_what_is_accepted_reads_back_the_same(text):
    try:
        queries = parse_queries(text)
    except UsageError:
        return
    assert parse_queries(",".join(f"{one.name}={one.description}" for one in queries)) == queries
