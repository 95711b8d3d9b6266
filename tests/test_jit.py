import os
import shutil
import subprocess
import sys
from pathlib import Path

from streamrare import jit


def test_a_cached_kernel_is_recompiled_when_a_module_that_it_inlines_changes(tmp_path):
    (package := tmp_path / "streamrare").mkdir()
    shutil.copy(Path(jit.__file__), package)
    (package / "__init__.py").touch()
    (package / "outer.py").write_text(
        "from streamrare.inner import get_value\nfrom streamrare.jit import jit_kernel\n"
        "@jit_kernel\ndef run_kernel():\n    return get_value()\n"
    )
    script = "from streamrare.outer import run_kernel as k; print(k(), sum(k.stats.cache_hits.values()))"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    outputs = []
    for value in (1, 1, 2):
        (package / "inner.py").write_text(
            f"from streamrare.jit import jit_inline\n@jit_inline\ndef get_value():\n    return {value}\n"
        )
        command = [sys.executable, "-B", "-c", script]
        outputs.append(subprocess.check_output(command, cwd=tmp_path, env=environment, text=True))
    assert outputs == ["1 0\n", "1 1\n", "2 0\n"]
