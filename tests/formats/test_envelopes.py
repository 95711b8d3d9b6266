import json

import pytest

from streamrare.formats.batch import RowStatus
from streamrare.sources.partition import MAX_LINE_BYTES

TIME = "2024-03-05T10:00:00.123456789Z"


def wrap_in_docker(text, stream="stdout", is_complete=True):
    return json.dumps({"log": text + "\n" * is_complete, "stream": stream, "time": TIME}) + "\n"


def wrap_in_cri(text, stream="stdout", is_complete=True):
    return f"{TIME} {stream} {'F' if is_complete else 'P'} {text}\n"


for_each_runtime = pytest.mark.parametrize("wrap", [wrap_in_docker, wrap_in_cri])


@for_each_runtime
def test_fragments_are_joined_within_their_stream(decode, wrap):
    text = (
        wrap('{"a":"x ', is_complete=False)
        + wrap('{"a":"e"}', "stderr")
        + wrap(" ", is_complete=False)
        + wrap('y"}')
    )
    result = decode(text + wrap("") + "junk\n" + wrap('{"a":"z"}'), "a", group_by=("stream",), timed=True)
    assert result.rows == [b"e", b"x  y", RowStatus.MALFORMED, b"z"]
    assert result.groups == [b"stderr", b"stdout", b"stdout"]
    assert result.instants[0] == "2024-03-05 10:00:00.123"


@for_each_runtime
def test_a_last_fragment_counts_when_the_partition_ends(decode, wrap):
    result = decode(wrap("one") + wrap("tw", is_complete=False), timed=True)
    assert result.rows == [b"one", b"tw"]
    assert None not in result.times


@for_each_runtime
def test_a_joined_line_has_the_usual_limit(decode_once, wrap):
    text = wrap("a") + wrap("x" * (MAX_LINE_BYTES // 4), is_complete=False) * 5 + wrap("x") + wrap("b")
    assert decode_once(text, lines_per_chunk=2, restart=True).rows == [b"a", RowStatus.OVERSIZE, b"b"]


@for_each_runtime
def test_any_format_may_be_inside(decode, wrap):
    line = '::1 - - [10/Oct/2023:13:55:36 -0700] "GET /a HTTP/1.1" 200 1'
    assert decode(wrap(line), "path").rows == decode(wrap(line), "path", format="access").rows == [b"/a"]
    assert decode(wrap("a1") + wrap("b"), format="regex", pattern=r"(?P<n>\d)").rows == [
        b"1",
        RowStatus.MALFORMED,
    ]


def test_dockers_own_fields(decode):
    assert decode(wrap_in_docker("hello"), "log", "stream", format="jsonl").rows == [b"hello | stdout"]


@pytest.mark.parametrize("prefix", ["web  | ", "\x1b[36mweb  |\x1b[0m ", f"web  | {TIME} "])
def test_compose(decode, prefix):
    text = f'Attaching to web\n{prefix}{{"a":1}}\n{prefix}{{"a":2}}'
    assert decode(text, "container", "a").rows == [RowStatus.MALFORMED, b"web | 1", b"web | 2"]


def test_a_bar_alone_is_no_envelope(decode):
    assert decode("a | 1\nb | 1\n").rows == [b"a | 1", b"b | 1"]


ACCESS = '10.0.0.{n} - - [05/Mar/2024:10:00:00 +0000] "GET /a HTTP/1.1" 200 1'
PAYLOADS = {
    "access": ACCESS,
    "json": '{{"client": "10.0.0.{n}", "level": "info"}}',
    "pairs": "level=info client=10.0.0.{n}",
}
PREFIXES = {
    "": {},
    "Mar  5 10:00:00 web app[1]: ": {"host": "web"},
    "<13>1 2024-03-05T10:00:00Z web app - - - ": {"program": "app"},
    f"{TIME} ": {},
    f"{TIME} stderr F ": {"stream": "stderr"},
    "\x1b[2K\x1b[36mweb-1  |\x1b[0m ": {"container": "web-1"},
    "[pod/shop-1/server] ": {"pod": "shop-1", "container": "server"},
    f"[pod/shop-1/server] {TIME} ": {"pod": "shop-1"},
    "shop-7c-x1 server ": {"pod": "shop-7c-x1", "container": "server"},
    f"prod shop-7c-x1 server {TIME} ": {"namespace": "prod", "pod": "shop-7c-x1"},
    "/var/log/app.log.1:": {"file": "/var/log/app.log.1"},
    "app.log:17:": {"file": "app.log"},
    "syslog.2:Mar  5 10:00:00 web app: ": {"file": "syslog.2", "host": "web"},
    f"pods/0.log:{TIME} stdout F ": {"file": "pods/0.log", "stream": "stdout"},
    "2024-03-05 10:00:00,123 INFO [main] c.e.Api : ": {"thread": "main"},
    "Mar  5 10:00:00 web app: 2024-03-05 10:00:00,123 INFO [main] ": {"thread": "main", "host": "web"},
}


@pytest.mark.parametrize("payload", PAYLOADS)
@pytest.mark.parametrize("prefix", PREFIXES)
def test_the_fields_of_all_layers_are_available_together(decode_once, prefix, payload):
    text = "\n".join(prefix + PAYLOADS[payload].format(n=n) for n in range(3))
    result = decode_once(text, "client", *PREFIXES[prefix])
    assert result.rows == [" | ".join([f"10.0.0.{n}", *PREFIXES[prefix].values()]).encode() for n in range(3)]
    for fields in (["line"], ["*"], []):
        description = decode_once(text, *fields).description
        assert all(description.get(key) == result.description.get(key) for key in ("format", "envelope"))


@pytest.mark.parametrize("payload", PAYLOADS)
def test_a_payload_inside_a_json_string(decode_once, payload):
    text = "\n".join(json.dumps({"host": "a", "log": PAYLOADS[payload].format(n=n)}) for n in range(2))
    assert (
        decode_once(text, "log.client").rows == decode_once(text, "client").rows == [b"10.0.0.0", b"10.0.0.1"]
    )
    record = decode_once(text, "*").records[1]
    assert (record["host"], record["log.client"]) == (b"a", b"10.0.0.1")


def test_json_inside_any_string_field(decode):
    assert decode(json.dumps({"id": 1, "data": json.dumps({"user": {"id": 7}})}), "data.user.id").rows == [
        b"7"
    ]


def test_an_unknown_prefix_is_not_the_client(decode):
    assert decode("edge1 [blue] " + ACCESS.format(n=1), "client").symbols in ([b"10.0.0.1"], [])


def test_an_unknown_access_layout_is_refused_and_read_with_its_format(decode_once):
    text = '200|"GET /a HTTP/1.1"|10.0.0.1\n' * 5
    assert "--log-format" in decode_once(text).problem
    assert decode_once(text, log_format='$status|"$request"|$remote_addr').rows == [b"10.0.0.1"] * 5
    text = "Mar  5 10:00:00 web nginx: " + text.splitlines()[0]
    assert decode_once(text, "remote_addr", log_format='$status|"$request"|$remote_addr').rows == [
        b"10.0.0.1"
    ]


def test_start_up_output_does_not_hide_the_access_log(decode):
    notices = "2024/03/05 10:00:00 [notice] 1#1: start worker process 30\n" * 6
    assert decode(notices + ACCESS.format(n=1), "client").symbols == [b"10.0.0.1"]


@pytest.mark.parametrize(
    "path",
    [
        "/var/log/pods/prod_shop-1_0c5e3f9a-1b2c-4d5e-8f90-123456789abc/server/0.log",
        f"/var/log/containers/shop-1_prod_server-{'ab' * 32}.log",
    ],
)
def test_a_kubernetes_path_gives_the_origin(decode, path):
    result = decode(wrap_in_cri('{"a": 1}'), "namespace", "pod", "container", "file", name=path)
    assert result.rows == [f"prod | shop-1 | server | {path}".encode()]


def test_the_zoned_time_of_a_payload_is_preferred_to_a_bsd_header(decode):
    result = decode("Mar  5 19:00:00 web nginx: " + ACCESS.format(n=1), timed=True, timezone="UTC")
    assert result.instants == ["2024-03-05 10:00:00.000"]


def test_a_payload_field_may_be_named_through_dockers_log(decode):
    assert decode(wrap_in_docker('{"user":"ann"}'), "log.user").rows == [b"ann"]


def test_a_log_shippers_records_are_not_joined_as_fragments(decode):
    record = {"time": TIME, "stream": "stdout", "log": "ready", "kubernetes": {"pod_name": "web-0"}}
    assert decode(f"{json.dumps(record)}\n" * 2, "log", "kubernetes.pod_name").rows == [b"ready | web-0"] * 2
