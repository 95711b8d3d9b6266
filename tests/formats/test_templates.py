import hashlib
import random
import string

import msgspec
import pyarrow as pa
import pytest

from streamrare.formats.templates.legacy import LegacyMatcher, LegacyTemplate, migrate_templates
from streamrare.formats.templates.lexicon import build_word_table
from streamrare.formats.templates.mask_kernels import MAX_OUTPUT_BYTES
from streamrare.formats.templates.miner import compute_templates

NAMES = ["ann", "root", "admin", "Zoë", "mark", "test", "deploy7", "j.smith", "ann@example.org"]
CASES = {
    "disk 3 is full": "disk <*> is full",
    "GET /a/b?x=1&y=z took 5 ms (12.5 KB)": "GET <*> took <*> (<*>)",
    "lost fe80::1, aa:bb:cc:dd:ee:ff and db.internal": "lost <*> and <*>",
    "offset -5 at Mon Jan  5 10:00:00 UTC 2027": "offset <*> at <*>",
    "can't open 'my notes.txt': ENOENT, I/O error": "can't open <*>: ENOENT, I/O error",
    '"Sync failed" err="connection refused" pod="web"': '"Sync failed" err="connection refused" pod=<*>',
    "payment.failed order=first reason=timeout": "payment.failed order=<*> reason=timeout",
    "botocore.S3UploadError: report.pdf rejected": "botocore.S3UploadError: <*> rejected",
    "Order shipped to Lisbon, items [a1, b2, c3]": "Order shipped to <*>, items [<*>]",
    "password: dragon, Bearer xkcdQwErTy": "password: <*>",
    "user not found; user logged in": "user not found; user logged in",
    "task_7 moved from LOOKING to FAIL_CLEANUP": "<*> moved from LOOKING to FAIL_CLEANUP",
    "Verbindung zur Datenbank nach 3 Versuchen": "Verbindung zur Datenbank nach <*> Versuchen",
    "用户123登录失败": "用户<*>登录失败",
    "\n  first\tline 1 \nsecond line": "first line <*>",
    "": "",
}


def compute_texts(messages, exception_types=None):
    types = exception_types and pa.array(exception_types, pa.binary())
    templates = compute_templates(pa.array(messages, pa.binary()), types).to_pylist()
    return [None if template is None else template.decode() for template in templates]


@pytest.mark.parametrize(("message", "expected"), CASES.items())
def test_variable_parts_are_masked(message, expected):
    assert compute_texts([message]) == [expected]


@pytest.mark.parametrize(
    "pattern",
    ["Invalid user {} from 10.0.0.1", "session closed for user {}", "denied: uid=7 account={}", "owner: {}"],
)
def test_names_share_one_template(pattern):
    (template,) = set(compute_texts([pattern.format(name) for name in NAMES]))
    assert template.count("<*>") >= 1


def test_messages_that_differ_in_one_ordinary_word_stay_distinct():
    words = ["opened", "closed", "refused", "reset", "timeout", "throttled"]
    assert len(set(compute_texts([f"connection 7 to the server {word}" for word in words]))) == len(words)


def test_the_exception_type_is_kept_and_nulls_stay_null():
    messages, types = ["job 1 failed", "job 2 failed", None, None], ["db2.Abort", None, "Panic", None]
    assert compute_texts(messages, types) == ["db2.Abort: job <*> failed", "job <*> failed", "Panic", None]


def test_a_template_does_not_depend_on_the_other_rows():
    messages = pa.array(list(CASES) * 2)
    assert compute_templates(messages[5:]).to_pylist() == compute_templates(messages).to_pylist()[5:]
    assert compute_texts(list(CASES)[::-1]) == list(CASES.values())[::-1]
    assert compute_texts([]) == []


def test_arbitrary_bytes_give_a_bounded_template():
    generator = random.Random(0)
    alphabet = (string.punctuation + "  \n1aeAZ").encode() + b"\xc3\xa9\xe4\xf0\xff\0"
    messages = [bytes(generator.choices(alphabet, k=generator.randrange(60))) for _ in range(5000)]
    messages += [piece * 100_000 for piece in (b"1=", b"a", b"'", b" ' ", b"a.", b"x(", b"-", b"\xf0")]
    templates = compute_templates(pa.array(messages))
    templates.validate(full=True)
    for message, template in zip(messages, templates.to_pylist(), strict=True):
        assert len(template) <= min(3 * len(message), MAX_OUTPUT_BYTES)
        assert not set(template) & set(b"\n\x001")


def test_the_lexicon_is_that_of_stored_states():
    assert hashlib.sha256(build_word_table().tobytes()).hexdigest()[:16] == "37179c1d8f2592c3"


def test_a_stored_template_keeps_its_symbol():
    clusters = [
        (1, ["session", "<*>", "for", "ann"], b"session opened for ann"),
        (2, ["login", "failed", "for", "ann"], b"login failed for ann"),
    ]
    matcher = LegacyMatcher(msgspec.convert(migrate_templates({"clusters": clusters}), list[LegacyTemplate]))
    messages = pa.array(["session closed for ann", "login failed for zed", "disk 3 is full", None])
    assert matcher.compute_symbols(messages).to_pylist() == [
        b"session opened for ann",
        b"login failed for ann",
        b"disk <*> is full",
        None,
    ]
