"""Virtual environments outside the checkout, which see nothing of the workspace's own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

UV = os.environ.get("UV") or shutil.which("uv")
NOT_INHERITED = {"PYTHONPATH", "UV_PROJECT_ENVIRONMENT", "UV_PYTHON"}


class Environment:
    """`folder/.venv`, on the Python of the nox session. Commands run in `folder`."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / ".venv" / "bin"
        folder.mkdir(exist_ok=True)
        outside = [each for each in os.get_exec_path() if Path(each) != Path(sys.executable).parent]
        path = [self.bin, Path(UV).parent, *outside]
        self.variables = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
        self.variables |= {"PATH": os.pathsep.join(map(str, path)), "VIRTUAL_ENV": str(self.bin.parent)}
        self.uv("venv", "--python", os.environ.get("UV_PYTHON", sys.executable))

    def uv(self, *arguments):
        return self._call(UV, *arguments)

    def run(self, command, *arguments):
        return self._call(self.bin / command, *arguments)

    def shell(self, line):
        return self._call("bash", "-c", line)

    def packages(self):
        return {line.partition("==")[0] for line in self.uv("pip", "list", "--format", "freeze").split()}

    def _call(self, *arguments):
        done = subprocess.run(
            arguments, cwd=self.folder, env=self.variables, stdout=subprocess.PIPE, text=True
        )
        print(done.stdout)
        done.check_returncode()
        return done.stdout
