"""Builds the Python module with CMake.

WEIR_JOBS=ON requires `weir.jobs`, and WEIR_JOBS=OFF omits it. By default it is built if its
dependencies are installed. CMAKE_ARGS is passed to CMake.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
CMAKE_ARGS = shlex.split(os.environ.get("CMAKE_ARGS", ""))


def format_install_hint(*groups: str) -> str:
    rows = (line.split() for line in (ROOT / "tools/packages.txt").read_text().splitlines())
    names = " ".join(row[1] for row in rows if row and row[0] in groups)
    return f"On Debian or Ubuntu, run: sudo apt-get install {names}"


def try_configure(build_directory: Path, jobs: str) -> bool:
    command = [
        "cmake", "-S", str(ROOT), "-B", str(build_directory), "--log-level=WARNING",
        *(f"-DWEIR_BUILD_{part}=OFF" for part in ["TOOLS", "TESTS", "BENCH", "EXAMPLES"]),
        "-DWEIR_INSTALL=OFF", f"-DWEIR_BUILD_JOBS={jobs}", f"-DPython_EXECUTABLE={sys.executable}",
        *CMAKE_ARGS,
    ]
    return subprocess.run(command).returncode == 0


class BuildWithCMake(build_ext):
    def build_extension(self, extension: Extension) -> None:
        requested_jobs = os.environ.get("WEIR_JOBS", "").upper()
        if requested_jobs not in ("", "ON", "OFF"):
            sys.exit(f"WEIR_JOBS must be ON or OFF, not {requested_jobs}")
        if subprocess.run(["bash", ROOT / "tools/check-toolchain", *CMAKE_ARGS]).returncode != 0:
            sys.exit(1)
        with tempfile.TemporaryDirectory() as temp_directory:
            for jobs in [requested_jobs] if requested_jobs else ["ON", "OFF"]:
                if try_configure(build_directory := Path(temp_directory, jobs), jobs):
                    break
            else:
                hint = format_install_hint("library", "python", "jobs" if jobs == "ON" else "")
                sys.exit(f"cannot configure weir: see CMake's error above. {hint}")
            if jobs == "OFF" and not requested_jobs:
                self.warn(f"building without weir.jobs. {format_install_hint('jobs')}")
            core_count = str(len(os.sched_getaffinity(0)))
            self.spawn(["cmake", "--build", str(build_directory), "--parallel", core_count])
            [module] = build_directory.glob("python/weir/_weir.*so")
            target = Path(self.get_ext_fullpath(extension.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(module, target)


[version] = re.findall(r"project\(weir VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
setup(
    version=version,
    ext_modules=[Extension("weir._weir", sources=[])],
    cmdclass={"build_ext": BuildWithCMake},
    options={"build": {"build_base": "build-python"}},
)
