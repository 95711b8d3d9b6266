"""A real nginx that logs to a file and, through a real rsyslog, to a file in each of rsyslog's layouts."""

import os
import random
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest

SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin"
NGINX, RSYSLOGD = shutil.which("nginx", path=SEARCH_PATH), shutil.which("rsyslogd", path=SEARCH_PATH)
pytestmark = pytest.mark.skipif(not (NGINX and RSYSLOGD), reason="nginx and rsyslog are not installed")
TEMPLATES = ("RSYSLOG_FileFormat", "RSYSLOG_TraditionalFileFormat", "RSYSLOG_SyslogProtocol23Format", "wire")
REQUEST_COUNT = 200


def count_requests(path):
    return path.read_bytes().count(b" HTTP/1.0") if path.exists() else 0


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory, wait_until):
    directory = tmp_path_factory.mktemp("logs")
    temp_paths = (
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (directory / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            {" ".join(temp_paths)}
            set_real_ip_from unix:;
            access_log direct.log combined;
            access_log syslog:server=unix:{directory}/syslog.sock combined;
            server {{ listen unix:{directory}/http.sock; return 204; }}
        }}""")
    (directory / "rsyslog.conf").write_text(
        f"""module(load="imuxsock" SysSock.Use="off")
        input(type="imuxsock" socket="{directory}/syslog.sock" UseSpecialParser="off" ParseHostname="on")
        template(name="wire" type="string"
                 string="<%pri%>%timestamp% %hostname% %syslogtag%%msg%\\n")
        """
        + "".join(
            f'action(type="omfile" file="{directory}/{name}.log" template="{name}")\n' for name in TEMPLATES
        )
    )
    with ExitStack() as stack:
        for command, ready_file in (
            ([RSYSLOGD, "-n", "-f", directory / "rsyslog.conf", "-i", directory / "pid"], "syslog.sock"),
            ([NGINX, "-p", directory, "-c", "nginx.conf", "-e", "errors"], "nginx.pid"),
        ):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
            wait_until((directory / ready_file).exists)
        rng = random.Random(0)
        for count in range(1, REQUEST_COUNT + 1):
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(str(directory / "http.sock"))
                address = rng.choice([f"192.0.2.{rng.randrange(60)}", f"2001:db8::{rng.randrange(1, 9)}"])
                headers = f'X-Real-IP: {address}\r\nUser-Agent: a "b" é={rng.randrange(9)}'
                client.sendall(f"GET /{rng.randrange(99)}?a=b HTTP/1.0\r\n{headers}\r\n\r\n".encode())
                client.recv(4096)
            if count % 5 == 0:  # nginx drops a datagram when the socket's queue of 10 is full
                wait_until(lambda count=count: count_requests(directory / f"{TEMPLATES[0]}.log") == count)
        for name in ("direct", *TEMPLATES):
            wait_until(lambda name=name: count_requests(directory / f"{name}.log") == REQUEST_COUNT)
    return directory


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("fields", [(), ("client", "url", "status", "agent")])
def test_the_log_through_rsyslog_equals_the_direct_log(log_directory, decode_file, template, fields):
    expected = decode_file(log_directory / "direct.log", *fields, timed=True)
    actual = decode_file(log_directory / f"{template}.log", *fields, timed=True)
    assert len(expected.symbols) == REQUEST_COUNT
    assert len(set(expected.symbols)) > 30
    assert actual.rows == expected.rows
    assert max(abs(a - e) for a, e in zip(actual.times, expected.times, strict=True)) < 60_000
