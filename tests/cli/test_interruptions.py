import json
import signal
import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", [["estimate"], ["replay"], ["joint", "--label", "kind"]])
def test_ctrl_c_ends_a_read_of_a_silent_pipe(command):
    line = json.dumps({"time": 1_700_000_000, "id": "a" * 100, "kind": "b"}) + "\n"
    with subprocess.Popen(
        [sys.executable, "-m", "streamrare", *command, "-", "--field", "id"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # More than the pipe and the read-ahead hold, so that counting has begun once it is written.
        process.stdin.write(line * 200_000)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert "Traceback" not in process.stderr.read()


@pytest.mark.parametrize("module", ["typer", "numpy", "numba"])
def test_ctrl_c_during_an_import_ends_without_a_traceback(module):
    script = (
        "import os, runpy, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def interrupt(event, arguments):\n"
        f"    if event == 'import' and arguments[0].startswith('{module}.'):\n"
        "        os.kill(os.getpid(), signal.SIGINT)\n"
        "sys.addaudithook(interrupt)\nrunpy.run_module('streamrare', run_name='__main__')"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, "estimate", "-"], input="a\n", capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (130, "")
