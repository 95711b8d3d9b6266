import pytest

from streamrare.errors import InputError
from streamrare.formats.fingerprints import read_fingerprint


@pytest.mark.parametrize(
    "text",
    [
        "1 812\n2 301",
        "\ufeffk,f_k\r\n1,812\r\n\r\n2,301,\r\n3,0\r\n",
        '2024 bird survey\nExported 2024-01-01\n"k";"f"\n"2";"301"\n"1";"812.0"',
        "# counts\n1\t812 # singletons\n2\t3.01e2",
        "symbols,k\n812,1\n301,2",
        "id,k,f,note\n7,1,812,a\n8,2,301,b",
        '{"1": 812, "2": "301"}',
    ],
)
def test_every_spelling_gives_the_same_fingerprint(text):
    assert read_fingerprint(text.encode(), "f") == {1: 812, 2: 301}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no fingerprint"),
        ("1 5\n2 -1", "line 2: -1 is not a whole number"),
        ("1 2.5", "not a whole number"),
        ("1;1.000", "fraction or thousands"),
        ("1 1,200", "expected two numbers"),
        ("1 5\n1 6", "given twice"),
        ("0 5", "seen 0 times"),
        ("k,f\nNaN,5\n2,3", "line 2: NaN is not a whole number"),
        ("1 5\nTotal 5", "Total is not a whole number"),
        ("1e30 1", "more than"),
        ('{"1": ', "not valid JSON"),
    ],
)
def test_an_error_names_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_fingerprint(text.encode(), "f")
