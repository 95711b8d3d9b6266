"""The built-in log formats and --log-format. The lines follow each product's documented layout."""

import json
import shutil
import socket
import subprocess
import time

import pytest

from streamrare.errors import InputError
from streamrare.formats.batch import RowStatus
from streamrare.formats.lines import split_lines
from streamrare.formats.log_formats import (
    LOG_FORMATS,
    compile_log_format,
    detect_log_format,
    resembles_access_log,
)

TIME = "10/Oct/2023:13:55:36 -0700"
ISO_TIME = "2023-10-10T13:55:36.123Z"
REQUEST = '"GET /a?x=1 HTTP/1.1"'
COMMON = f"10.0.0.1 - - [{TIME}] {REQUEST} 200 12"
COMBINED = f'{COMMON} "https://example.org/" "curl/8 (x)"'
BALANCER = (
    f"{ISO_TIME} lb {{}} 0.001 -1 0.0 200 - 34 12 "
    '"GET https://example.org:443/a?x=1 HTTP/1.1" "curl/8 (x)" - -'
)
ENVOY = '0 12 5 4 "{}" "curl/8 (x)" "id" "example.org" "10.9.9.9:80"'
EXPECTED = {"client": "10.0.0.1", "method": "GET", "path": "/a", "status": "200", "bytes": "12"}
WITH_AGENT = EXPECTED | {"agent": "curl/8 (x)"}


def build_lines(*texts):
    return split_lines("".join(f"{text}\n" for text in texts).encode())


def scan_line(log_format, text, *names):
    """Return the values of one line, which must not depend on its position or on the other fields."""
    lines = build_lines(text, text, text)
    columns = log_format.scan_lines(lines, names, all_fields=True)
    if lines.statuses.any():
        assert (lines.statuses == RowStatus.MALFORMED).all()
        return None
    for name, column in columns.items():
        assert column.to_pylist() == log_format.scan_lines(build_lines(text), [name])[name].to_pylist() * 3
    return {name: column[0].as_py() and column[0].as_py().decode() for name, column in columns.items()}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("access", COMBINED, WITH_AGENT | {"time": TIME, "referrer": "https://example.org/"}),
        ("access", COMBINED.replace(".1 ", ".1:5000 ", 1), WITH_AGENT),
        ("access", COMBINED.replace("10.0.0.1", "[2001:db8::1]:5000"), {"client": "2001:db8::1"}),
        ("access", f"127.0.1.1:80 {COMBINED}", WITH_AGENT),
        ("access", COMBINED.replace("10.0.0.1", "10.0.0.1:5000, 10.0.0.2"), WITH_AGENT),
        ("access", COMBINED.replace(" - - ", " "), WITH_AGENT),
        ("access", COMBINED.replace("] ", "]   "), WITH_AGENT),
        ("access", COMBINED.replace("] ", '] "shop" '), WITH_AGENT | {"host": "shop"}),
        ("access", COMBINED.replace("] ", "] shop "), WITH_AGENT | {"host": "shop"}),
        ("access", COMBINED.replace("200 12", '"200" "12"'), WITH_AGENT),
        ("access", COMBINED.replace("200 12", "200 12 0.5 HIT"), WITH_AGENT),
        ("access", f"[{TIME}] 10.0.0.1 - exec-1 - {REQUEST} 200 12 6ms", EXPECTED),
        (
            "access",
            f'{COMBINED} "unknown, 192.0.2.7:81, 10.1.1.1"',
            WITH_AGENT | {"forwarded_for": "192.0.2.7"},
        ),
        ("access", f'{COMBINED} "example.org"', {"forwarded_for": None}),
        ("access", f'{COMBINED} "-" rt=0.5 host="a b" client=x', WITH_AGENT | {"rt": "0.5", "host": "a b"}),
        ("access", f"{COMMON} rt=0.5", {"rt": "0.5", "agent": None}),
        (
            "access",
            f"{COMBINED} 99 0.5 [shop-80] [] 10.2.0.1:80, 10.2.0.2:80 0, 12 0.1, 0.4 502, 200 abc",
            WITH_AGENT | {"upstream_name": "shop-80", "upstream_status": "502, 200", "request_id": "abc"},
        ),
        ("elb", BALANCER.format("10.0.0.1:5000 -"), WITH_AGENT | {"time": ISO_TIME}),
        (
            "alb",
            "h2 " + BALANCER.format("10.0.0.1:5000 -") + ' arn "Root=1"',
            WITH_AGENT | {"trace_id": "Root=1"},
        ),
        (
            "alb",
            "h2 " + BALANCER.format("2001:db8::1:5000 -"),
            {"client": "2001:db8::1", "client_port": "5000"},
        ),
        (
            "s3",
            f"79a5 media [{TIME}] 10.0.0.1 arn:aws:iam::1:user/a 3E57 "
            f'REST.GET.OBJECT a {REQUEST} 200 - 12 12 7 - "-" '
            '"curl/8 (x)" -',
            WITH_AGENT | {"bucket": "media", "user": "arn:aws:iam::1:user/a"},
        ),
        ("s3", f"79a5 media [{TIME}] - AmazonS3 3E57 S3.EXPIRE.OBJECT a - - - - 12 - - - - -", {"key": "a"}),
        (
            "haproxy",
            f"10.0.0.1:5000 [10/Oct/2023:13:55:36.143] web~ app/s1 0/0/1/2/3 200 12 "
            f"- - ---- 2/1/0/0/0 0/0 {{a|b c}} {{}} {REQUEST}",
            EXPECTED | {"backend": "app", "request_headers": "a|b c"},
        ),
        (
            "haproxy",
            "::1:5000 [10/Oct/2023:13:55:36.143] db db/s1 0/0/5 12 -- 0/0/0/0/3 0/0",
            {"client": "::1", "bytes": "12"},
        ),
        (
            "haproxy",
            "10.0.0.1:5 [10/Oct/2023:13:55:36.143] web/1: SSL handshake failure",
            {"client": "10.0.0.1"},
        ),
        ("envoy", f"[{ISO_TIME}] {REQUEST} 200 - " + ENVOY.format("10.0.0.1,10.0.0.2"), WITH_AGENT),
        (
            "istio",
            f'[{ISO_TIME}] {REQUEST} 200 - via_upstream - "-" {ENVOY.format("-")} '
            f"inbound|80|| 127.0.0.6:1 10.9.9.9:80 "
            "10.0.0.1:5000 - default",
            WITH_AGENT | {"cluster": "inbound|80||", "route": "default"},
        ),
        (
            "squid",
            "1696971336.123     23 10.0.0.1 TCP_MISS/200 12 GET "
            "http://example.org/a?x=1 ann HIER_DIRECT/10.9.9.9 text/html",
            EXPECTED | {"user": "ann", "result": "TCP_MISS"},
        ),
        (
            "nginx-error",
            f'2023/10/10 13:55:36 [error] 4#4: *7 open() "/a" failed, sorry, client: '
            f"10.0.0.1, server: , request: {REQUEST}, "
            'upstream: "http://10.9.9.9/a", host: "example.org"',
            {
                "client": "10.0.0.1",
                "path": "/a",
                "host": "example.org",
                "message": 'open() "/a" failed, sorry',
            },
        ),
        (
            "nginx-error",
            "2023/10/10 13:55:36 [notice] 1#1: start worker 30",
            {"level": "notice", "message": "start worker 30"},
        ),
        (
            "nginx-proxy-manager",
            f'[{TIME}] 200 - GET https example.org "/a?x=1" [Client 10.0.0.1] '
            f'[Length 12] [Gzip -] "curl/8 (x)" "-"',
            WITH_AGENT,
        ),
    ],
)
def test_a_built_in_format_is_detected_and_decoded(name, text, expected):
    assert detect_log_format(build_lines(text, "banner", text)) == (LOG_FORMATS[name], 2)
    values = scan_line(LOG_FORMATS[name], text, *expected)
    assert {field: values[field] for field in expected} == expected


@pytest.mark.parametrize(
    "prefix",
    [
        "Oct 10 13:55:36 web nginx: ",
        f"{ISO_TIME} ",
        "web-7cfd nginx ",
        "[pod/web/nginx] x ",
        "web-1  | ",
        "web1:",
        "INFO:root:",
    ],
)
def test_a_prefix_is_never_taken_for_the_client(prefix):
    lines = build_lines(prefix + COMBINED)
    assert detect_log_format(lines) is None
    assert resembles_access_log(lines)


def test_a_request_in_a_pair_does_not_resemble_an_access_log():
    assert not resembles_access_log(build_lines(f"request={REQUEST}", f'{{"request": {REQUEST}}}'))


@pytest.mark.parametrize("tail", ['"curl/8" "https://example.org/"', '"example.org" "-" "curl/8"'])
def test_reordered_columns_are_implausible(tail):
    access = LOG_FORMATS["access"]
    assert "agent" in access.list_implausible_fields(build_lines(*[f"{COMMON} {tail}"] * 5))
    assert access.list_implausible_fields(build_lines(f"{COMMON} {tail}", *[COMBINED] * 4)) == []


@pytest.mark.parametrize(
    "text",
    [
        '$remote_addr - $remote_user [$time_local] "$request" $status '
        '$body_bytes_sent "$http_referer" "$http_user_agent"',
        """log_format  main escape=default '$remote_addr - $remote_user [$time_local] '  # it's long
            '"$request" '
            '$status ${body_bytes_sent} "$http_referer" '
            "\\"$http_user_agent\\"";""",
        """'$remote_addr - - [$time_local] "$request_method $uri$is_args$args $server_protocol" '
            '$status $bytes_sent "$http_referer" "$http_user_agent"';""",
        '%h %l %u %t "%r" %>s %b "%{Referer}i" "%{User-agent}i"',
        r"%a %l %u %t \"%m %U%q %H\" %s %O \"%{Referer}i\" \"%{User-Agent}i\"",
        r'"%h %l %u %t \"%r\" %>s %b \"%!200,304{Referer}i\" \"%{User-Agent}i\"" combined',
        r'LogFormat "%h %l %u [%{%d/%b/%Y}t:%{%T %z}t] \"%r\" %>s %b \"%{Referer}i\" '
        r'\"%{User-Agent}i\"" combined',
        "combined",
    ],
)
def test_a_format_string_may_be_pasted_in_any_form(text):
    assert scan_line(compile_log_format(text), COMBINED).items() >= (WITH_AGENT | {"time": TIME}).items()


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        (
            "$time_local $request $status",
            f"{TIME} GET /a b HTTP/1.1 200",
            {"time": TIME, "url": "/a b", "status": "200"},
        ),
        (
            "$host$request_uri|$args|$x",
            "example.org/a?b||c",
            {"host": "example.org", "path": "/a", "args": None},
        ),
        (r"$a\t$b\t$c", "x y\t\tz", {"a": "x y", "b": None, "c": "z"}),
        ("$a $b $c", "x  z", {"a": "x", "b": None, "c": "z"}),
        ("$http_user_agent $status $a", "Mozilla 5.0 (X) 200 x", {"agent": "Mozilla 5.0 (X)", "a": "x"}),
        ("$upstream_addr $a", "a:80, b:80 : c:80 x", {"upstream_addr": "a:80, b:80 : c:80", "a": "x"}),
        ("$http_x_forwarded_for $a", "10.0.0.1, 10.0.0.2 x", {"forwarded_for": "10.0.0.1", "a": "x"}),
        (
            "$remote_addr $msec $time_iso8601",
            f"::1 1696971336.1 {ISO_TIME}",
            {"remote_addr": "::1", "time_iso8601": ISO_TIME},
        ),
        (
            '"$remote_addr" "$request"',
            r'"::1" "GET /\x22"',
            {"client": "::1", "request": 'GET /"', "path": '/"'},
        ),
        (
            "%{%F %T}t.%{msec_frac}t 5%% %{sid}C",
            "2023-10-10 13:55:36.123 5% x",
            {"time": "2023-10-10 13:55:36.123", "cookie_sid": "x"},
        ),
    ],
)
def test_variables_end_at_their_delimiters(text, line, expected):
    values = scan_line(compile_log_format(text), line, *expected)
    assert {field: values[field] for field in expected} == expected


@pytest.mark.parametrize("line", ["10.0.0.1 x 5", "10.0.0.1 200 5 extra", "10.0.0.1 200", "", "a b 200 5"])
def test_a_line_of_another_layout_is_malformed(line):
    assert scan_line(compile_log_format("$remote_addr $status $host"), line) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (' -  [] "" ', "single quotes"),
        ("%h %z", "unknown Apache directive %z"),
        ("log_format main '$remote_addr", "balanced quotes"),
        ("$a " * 10_000, "the limit is"),
    ],
    ids=["expanded", "directive", "unbalanced", "long"],
)
def test_a_bad_format_string_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        compile_log_format(text)


@pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx")
def test_a_pasted_directive_reads_what_nginx_writes(tmp_path):
    directive = """log_format custom '$time_local $host:$server_port|$remote_addr $remote_user "$request" '
        '$status "$http_user_agent" $http_x_forwarded_for $request_time';"""
    variables = {
        "agent": "http_user_agent",
        "url": "request_uri",
        "user": "remote_user",
        "time": "time_local",
    }
    reference = json.dumps({field: f"${variable}" for field, variable in variables.items()})
    temporary_paths = "".join(
        f"{name}_temp_path .;" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid pid; events {{}}
        http {{ {temporary_paths} {directive} log_format reference escape=json '{reference}';
            access_log custom.log custom; access_log reference.log reference;
            server {{ listen unix:{tmp_path}/socket; return 204; }} }}"""
    )
    headers = [
        'User-Agent: a "b" \\ é',
        "X-Forwarded-For: 10.0.0.1, ::1",
        "Authorization: Basic YW5uIGxlZTp4",
    ]
    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"]) as server:
        try:
            while not (tmp_path / "pid").exists():
                assert server.poll() is None
                time.sleep(0.02)
            for index, header in enumerate(headers):
                with socket.socket(socket.AF_UNIX) as connection:
                    connection.connect(str(tmp_path / "socket"))
                    connection.sendall(
                        f'GET /"{index}?q=\\ HTTP/1.0\r\nHost: example.org\r\n{header}\r\n\r\n'.encode()
                    )
                    assert b" 204 " in connection.makefile("rb").read()
        finally:
            server.terminate()
    records = list(map(json.loads, (tmp_path / "reference.log").read_text().splitlines()))
    lines = split_lines((tmp_path / "custom.log").read_bytes())
    columns = compile_log_format(directive).scan_lines(lines, [*variables, "forwarded_for"])
    assert columns["forwarded_for"].to_pylist() == [None, b"10.0.0.1", None]
    for field in variables:
        assert columns[field].to_pylist() == [record[field].encode() or None for record in records]
