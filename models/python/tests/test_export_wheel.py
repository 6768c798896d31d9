"""The package as a wheel, installed outside the checkout."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    # From a copy, since a build leaves files behind and takes up those of the last.
    folder = tmp_path_factory.mktemp("wheel")
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    source = shutil.copytree(PROJECT, folder / "source", ignore=litter)
    command = ["wheel", *OFFLINE, "--no-build-isolation", "--wheel-dir", folder, source]
    subprocess.run([*PIP, *command], check=True)
    shutil.rmtree(source)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def site(wheel):
    target = wheel.parent / "site"
    command = ["install", *OFFLINE, "--no-compile", "--target", target, wheel]
    subprocess.run([*PIP, *command], check=True)
    return target


def canonical(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.split(".")[0]


def run(site, folder, *command):
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_wheel_holds_every_file_of_the_package(wheel):
    source = PROJECT / "src"
    files = {
        str(path.relative_to(source))
        for path in (source / "tactus_policy").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}

    assert packed == files


def test_declared_dependencies_cover_every_import(site):
    (package,) = metadata.distributions(path=[str(site)])
    required = {canonical(line) for line in package.requires if "extra ==" not in line}
    extra = {canonical(line) for line in package.requires if '"lerobot"' in line}
    providers = metadata.packages_distributions()

    assert "lerobot" in extra - required
    for path in (site / "tactus_policy").rglob("*.py"):
        allowed = required | (extra if "lerobot_import" in path.parts else set())
        for name in set(imports(path)) - {"tactus_policy", *sys.stdlib_module_names}:
            assert allowed & set(map(canonical, providers.get(name, [name]))), (
                f"{path.name} imports {name}, which pyproject.toml does not declare"
            )


def test_installed_command_runs_from_elsewhere(site, tmp_path):
    where = "import tactus_policy.cli as cli; print(cli.__file__)"

    assert run(site, tmp_path, sys.executable, "-c", where).startswith(str(site))
    assert "export" in run(site, tmp_path, site / "bin/tactus-policy", "--help")


@pytest.mark.slow
def test_installed_command_writes_a_bundle(site, photos, tactus, tmp_path):
    command = site / "bin/tactus-policy"
    options = ["--preset", "tiny", "--photos", photos, "--out", "tiny.safetensors"]
    run(site, tmp_path, command, "init", *options)
    run(site, tmp_path, command, "export", "tiny.safetensors", "--out", "bundle")

    assert tactus("verify", tmp_path / "bundle")["action_error"] <= 1e-4
