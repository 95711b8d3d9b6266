"""Every `sh`, `python` and `toml` block of the manual runs in a directory with an access.log."""

import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import typer.main

from streamrare.cli.app import app
from streamrare.config.loader import load_config
from streamrare.records import AlertRecord, EstimateRecord

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def work_directory(tmp_path, monkeypatch):
    rng, start = np.random.default_rng(0), datetime(2026, 1, 1, tzinfo=UTC)
    with (tmp_path / "access.log").open("w") as log:
        for second, (client, page) in enumerate(rng.zipf(1.3, (6000, 2)) % 5000):
            time, status = start + timedelta(seconds=second), rng.choice([200, 200, 404, 500])
            request = f'"GET /page/{page} HTTP/1.1" {status} 512 "-" "curl/8"'
            print(f"10.0.{client >> 8}.{client & 255} - - [{time:%d/%b/%Y:%H:%M:%S %z}] {request}", file=log)
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


def list_code_blocks(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_code_blocks(page)], ids=lambda page: page.name
)
def test_the_examples_run(page, work_directory):
    names = {}
    for language, code in list_code_blocks(page):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            (work_directory / "streamrare.toml").write_text(code)
            assert load_config({"input": "access.log"}, work_directory / "streamrare.toml").monitors
        else:
            process = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", code], capture_output=True, text=True, timeout=300
            )
            assert process.returncode == 0, code + process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_have_targets(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_reference_names_every_command_option_and_record_field():
    commands = typer.main.get_command(app).commands
    options = {
        name for command in commands.values() for parameter in command.params for name in parameter.opts
    }
    names = {*commands, *EstimateRecord.__struct_fields__, *AlertRecord.__struct_fields__}
    words = set(re.findall(r"[\w-]+", (ROOT / "docs" / "reference.md").read_text()))
    assert (names | {option for option in options if option.startswith("--")}) - words == set()
