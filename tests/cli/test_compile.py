import subprocess
import sys

_LIST_UNCOMPILED = """
import importlib, pathlib, re, streamrare
from streamrare.cli.compile import compile_kernels

compile_kernels()
root = pathlib.Path(streamrare.__file__).parent
sources = {path: path.read_text() for path in root.rglob("*.py")}
kernel_sources = "".join(text for text in sources.values() if "@jit_" in text)
for path, text in sources.items():
    for name in re.findall(r"^@jit_kernel\\ndef (\\w+)", text, re.MULTILINE):
        module = importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
        is_called_by_kernel = len(re.findall(rf"\\b{name}\\(", kernel_sources)) > 1
        if not (getattr(module, name).signatures or is_called_by_kernel):
            print(name)
"""


def test_compile_reaches_every_kernel():
    process = subprocess.run([sys.executable, "-c", _LIST_UNCOMPILED], capture_output=True, text=True)
    # No command calls combine_keys: it serves counters of several columns that release 0.1.0 pickled.
    assert (process.returncode, process.stdout) == (0, "combine_keys\n"), process.stderr
