import random
import string

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrare.escaping import escape_for_message
from streamrare.redaction import mask_value, mask_values, redact_column, redact_group, redact_value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("/user/81734", "/user/<digits>"),
        ("/user/alice/", "/user/<word>/"),
        ("/alice/settings", "/<word>/settings"),
        ("/reset/dGhpcyBpcw==?email=a@example.com", "/reset/<token>?<query>"),
        ("/api/v2/orders/0b1e7c52-77aa-4c6e-9d0f-5a3f1c2b9e10.json", "/api/v2/orders/<uuid>.json"),
        ("/wp-admin/setup.php", "/wp-admin/<word>.php"),
        ("https://bob:secret@example.com/blog/2026-01-05", "<site>/blog/<date>"),
        ("/1" * 50, "/<digits>" * 8 + "/…"),
        ("203.0.113.9", "<ipv4>"),
        ("2001:db8::1", "<ipv6>"),
        ("9f86d081884c7d65", "<hex>"),
        ("alice.smith@example.com", "<email>"),
        ("user", "<word>"),
        ("Žofie", "<word>"),
        ("hunter2", "<token>"),
        ("P@ss/w0rd!.php", "<text>"),
        ("correct horse battery staple", "<text>"),
        ("", "<text>"),
    ],
)
def test_mask_value_returns_the_shape(value, expected):
    assert mask_value(value) == expected


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"/.?#@:- \n", "http://", "user", ".php", "SECRET", "4711", "ß"])))
def test_no_part_of_a_secret_survives_masking_at_any_position(parts):
    assert not set(mask_value("".join(parts))) & set("SECRT47ß@")


def test_values_of_one_shape_are_listed_once():
    assert mask_values(["/item/1", "bob", "/item/22"]) == ["/item/<digits>", "<word>"]


@pytest.mark.parametrize(
    "template",
    [
        "/reset/{}",
        "/account/password-reset/MTI/{}/",
        "/shop/cart;jsessionid={}?item=1",
        "https://app.example/cb#access_token={}&state=1",
        "/login?next=%2Fcb%3Fcode%3D{}",
        "/go/https%3A%2F%2Fapp.example%2Fcb%3Fcode%3D{}",
        "/cb%253Fcode%253D{}",
        "GET /search?q=two words {} HTTP/1.1",
        "/download?{}",
        "fetching /cb?code={} failed",
        "postgres://app:{}@db.internal:5432/shop",
        "postgres://app:a/b@{}@db.internal/shop",
        "https://{}@git.example/repository",
        "/users/{}@example.com/profile",
        "/users/{}%40example.com",
        "login failed password={} user=ann",
        '{{"user": "ann", "apiKey": "two {}"}}',
        r'"{{\"password\":\"two {}\"}}"',
        "Authorization: Bearer {}",
        "Authorization: Basic {}",
        "Cookie: theme=dark; id={}",
        "mysql --password {} shop",
        "invalid token {}",
        "sk_live_{}",
    ],
)
def test_redact_value_removes_a_credential_and_is_idempotent(template):
    redacted = redact_value(template.format("s3cr3tZq").encode())
    assert "s3cr" not in redacted
    assert redact_value(redacted) == redacted


@pytest.mark.parametrize(
    "value",
    [
        "203.0.113.9",
        "2001:db8::1",
        "/wp-login.php",
        "/cart/orders/81734",
        "/password/reset/confirm",
        "/orders/0b1e7c52-77aa-4c6e-9d0f-5a3f1c2b9e10",
        "/2016/03/how-to-install-ubuntu-14-04-on-a-t420/",
        "/img/logo@2x.png",
        "https://example.org:8443/@ann",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/49.0.2623.87",
        "Failed password for invalid user admin from 10.0.0.1 port 22 ssh2",
        "pam_unix(sshd:session): session opened for user root by (uid=0)",
        "java.lang.OutOfMemoryError in AbstractSingletonProxyFactoryBean",
        "select * from orders where id in (?, ?)",
        "checkout-7d9f8b6c5d-x2k4q",
        "1459036800000",
        r"(?P<user>\w+) from (?i)host",
    ],
)
def test_redact_value_keeps_an_ordinary_value(value):
    assert redact_value(value) == value


@pytest.mark.parametrize(
    ("alphabet", "length"),
    [
        (string.ascii_letters + string.digits + "-_", 32),
        ("0123456789abcdef", 32),
        (string.ascii_lowercase + string.digits, 32),
    ],
)
def test_random_tokens_are_recognized_without_context(alphabet, length):
    generator = random.Random(1)
    tokens = ["".join(generator.choices(alphabet, k=length)) for _ in range(1000)]
    assert sum(token in redact_value(f"/d/{token}") for token in tokens) <= 10


def test_the_field_name_decides_for_a_value_with_no_pattern():
    for field in (
        "password",
        "user.passwd",
        "headers.Authorization",
        "X-Api-Key",
        "cookies.id",
        "user,token",
    ):
        assert redact_value("hunter", field) == "<redacted>"
    for field in ("user", "token_type", "prompt_tokens", "author", "bypass", "auth.user"):
        assert redact_value("hunter", field) == "hunter"
    commit = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b"
    assert (redact_value(commit, "app.version"), redact_value(commit, "id")) == (commit, "<redacted>")


def test_a_card_number_is_recognized_by_its_check_digit():
    assert redact_value("paid 4111 1111 1111 1111, order 4111111111111112") == (
        "paid <redacted>, order 4111111111111112"
    )


def test_a_message_is_redacted_before_it_is_truncated():
    assert escape_for_message(b"\x1b https://ann:" + b"s3cret" * 30 + b"@example.org/", 40) == (
        r"\x1b https://example.org/"
    )


def test_redact_column_keeps_rows_and_nulls():
    column = pa.array(["/a?k=1", None, "/b", "/a?k=1"])
    for variant in (column, column.dictionary_encode()):
        assert redact_column(variant, "url").to_pylist() == [b"/a?k=", None, b"/b", b"/a?k="]


@pytest.mark.parametrize(
    ("template", "field"), [("/a?key={}", ""), ("{}", "token"), ("token={} (0123abcd)", "")]
)
def test_redacted_groups_stay_distinct_and_are_not_redacted_twice(template, field):
    first, second = (redact_group(template.format(secret), field) for secret in ("s3cr3t", "s3cr3u"))
    assert first != second == redact_group(second, field) == redact_group(second)
    assert "s3cr" not in first
