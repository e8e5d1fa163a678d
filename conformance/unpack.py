"""Put the Python side of the engines' wheels into this environment, without their compiled kernels."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from importlib.metadata import distributions
from pathlib import Path

PINS = Path(__file__).with_name("engines.txt")
KEPT = (".py", ".json", ".jinja", ".yaml", "METADATA")
# SGLang has no wheel for Python 3.11, but its Python files run there.
DOWNLOAD = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version", "3.12"]


def unpack(pins: list[str]) -> None:
    site = Path(sysconfig.get_path("purelib"))
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "pip", *DOWNLOAD, "--dest", folder, *pins], check=True)
        for wheel in Path(folder).iterdir():
            name = wheel.name.split("-")[0]
            for old in (*site.glob(name), *site.glob(f"{name}-*.dist-info")):
                shutil.rmtree(old)
            with zipfile.ZipFile(wheel) as files:
                files.extractall(site, [member for member in files.namelist() if member.endswith(KEPT)])
    for name in ("include", "csrc"):  # SGLang looks for these when it is imported
        (site / "sglang/kernels/jit" / name).mkdir(parents=True, exist_ok=True)


if __name__ == "__main__":
    installed = {f"{each.name}=={each.version}" for each in distributions()}
    if missing := [pin for pin in PINS.read_text().split() if pin not in installed]:
        unpack(missing)
