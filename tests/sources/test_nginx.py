"""A real nginx, rotated by the real logrotate while it serves requests on loopback."""

import http.client
import itertools
import os
import shutil
import subprocess
import threading
import time

import pytest

PATH = f"{os.environ['PATH']}:/usr/sbin"
NGINX, LOGROTATE = shutil.which("nginx", path=PATH), shutil.which("logrotate", path=PATH)
pytestmark = pytest.mark.skipif(not (NGINX and LOGROTATE), reason="nginx and logrotate are not installed")


@pytest.fixture
def server(tmp_path, find_free_port):
    port = find_free_port()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            log_format path $request_uri;
            map $uri $logged {{ default 1; /unlogged 0; }}
            access_log access.log path if=$logged;
            server {{ listen 127.0.0.1:{port}; return 204; }}
        }}""")
    with subprocess.Popen([NGINX, "-p", tmp_path, "-c", "nginx.conf", "-e", "errors"]) as nginx:
        while not (tmp_path / "nginx.pid").exists():
            assert nginx.poll() is None
            time.sleep(0.01)
        yield nginx.pid, port
        nginx.terminate()


def send_requests_until(stop_event, port, sent):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for number in itertools.takewhile(lambda _: not stop_event.is_set(), range(100_000)):
        connection.request("GET", f"/{number}")
        connection.getresponse().read()
        sent.append(f"/{number}")
    # nginx logs a request after answering it, so one more answer shows that the last was logged.
    connection.request("GET", "/unlogged")
    connection.getresponse().read()
    connection.close()


@pytest.mark.parametrize("pattern", ["access.log", "access.log*"])
@pytest.mark.parametrize("options", ["create", "create compress delaycompress", "copytruncate compress"])
def test_every_request_is_read_once(server, follow_inputs, tmp_path, options, pattern):
    pid, port = server
    reopen = [] if "copytruncate" in options else ["postrotate", f"kill -USR1 {pid}", "endscript"]
    rules = tmp_path / "rules"
    rules.write_text("\n".join([f"{tmp_path}/access.log {{", "rotate 99", *options.split(), *reopen, "}"]))
    rules.chmod(0o600)
    driver = follow_inputs(tmp_path / pattern)
    sent, stop_event = [], threading.Event()
    client_thread = threading.Thread(target=send_requests_until, args=(stop_event, port, sent))
    client_thread.start()
    try:
        for rotation in range(9):
            target_count = len(sent) + 100
            while len(sent) < target_count and client_thread.is_alive():
                time.sleep(0.005)
            if rotation % 3 == 0:
                state = driver.close_source()
            with subprocess.Popen([LOGROTATE, "-f", "-s", tmp_path / "status", rules]) as logrotate:
                while logrotate.poll() is None and rotation % 3 == 2:
                    driver.read_available()
            assert logrotate.returncode == 0
            if rotation % 3 == 1:
                driver.resume_from(state)
    finally:
        stop_event.set()
        client_thread.join()
    driver.read_available()

    # Copy-and-truncate itself destroys a few lines, so the truth there is what the files hold.
    stored_lines = subprocess.check_output(["gzip", "-cdf", *tmp_path.glob("access.log*")], text=True).split()
    assert len(driver.lines) == len(set(driver.lines))
    assert set(stored_lines if "copytruncate" in options else sent) <= set(driver.lines) <= set(sent)
