"""Print the path of the newest Python that is installed, if it is newer than this one."""

import json
import os
import subprocess
import sys
from pathlib import Path

# uv looks along PATH, where pyenv shows only the version that is selected.
pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
path = os.pathsep.join([*map(str, pyenv.glob("versions/3*/bin")), os.environ["PATH"]])
command = [sys.executable, "-m", "uv", "python", "list", "cpython", "--only-installed"]
listing = subprocess.check_output(
    [*command, "--output-format=json"], env=os.environ | {"PATH": path}
)
found = {
    tuple(map(int, python["version"].split(".")[:2])): python["path"]
    for python in reversed(json.loads(listing))  # so that the first of each version counts
    if python["version"].replace(".", "").isdigit() and python["variant"] == "default"
}
if found and max(found) > sys.version_info[:2]:
    print(found[max(found)])
