"""What users install. The dependencies come from the environment that runs the tests."""

import ast
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ganfuse
from ganfuse.engine.images import write_image
from tests.run.helpers import ROOT, start

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "-q"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of what a build reads, so that building leaves nothing in the checkout."""
    copy = tmp_path_factory.mktemp("source")
    shutil.copytree(
        ROOT / "ganfuse", copy / "ganfuse", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def run_demo(requirement, folder, script):
    """Install, then run the demo away from the checkout, with no Triton, DALI or compiler."""
    site = folder / "site"
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, requirement)
    absent = ["triton", "nvidia.dali", "onnxruntime"]
    (site / "sitecustomize.py").write_text(
        f"import sys, ganfuse; sys.modules.update(dict.fromkeys({absent})); print(ganfuse.__file__)"
    )
    env = {**os.environ, "PYTHONPATH": str(site), "PATH": "", "CUDA_VISIBLE_DEVICES": ""}
    lines = call(site / "bin" / script, "demo", "--steps=2", cwd=folder, env=env).splitlines()
    assert Path(lines[0]).is_relative_to(site)
    assert (folder / lines[-1].split()[-1]).read_bytes().startswith(b"\x89PNG")


def test_the_wheel_is_whole_and_runs_the_demo(source, tmp_path):
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    files = [path for path in (source / "ganfuse").rglob("*") if path.is_file()]
    wanted = {str(path.relative_to(source)) for path in files if "runner" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("ganfuse/")} == wanted
    run_demo(wheel, tmp_path, "ganfuse")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_an_install_from_git_runs_the_demo(source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Source"]):
        call(*git, *words)
    run_demo(f"git+{source.as_uri()}", tmp_path, "engine")


def test_help_does_not_import_torch():
    output = start("-X", "importtime", "-m", "ganfuse", "--help").communicate()[0]
    imported = {line.split("|")[-1].strip() for line in output.splitlines()}
    assert "typer" in imported and not {"torch", "numpy"} & imported


def test_every_public_name_is_typed_and_documented():
    tree = ast.parse(Path(ganfuse.__file__).read_text())
    typed = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname}
    assert typed == set(ganfuse.__all__)
    page = (ROOT / "docs" / "api.md").read_text()
    assert [n for n in typed if not getattr(ganfuse, n).__doc__ or f"`{n}" not in page] == []


def test_the_api_pages_example_runs(tmp_path, monkeypatch, capsys):
    example = (ROOT / "docs" / "api.md").read_text().split("```python")[1].split("```")[0]
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert "(20, 32, 32, 3) uint8" in capsys.readouterr().out


def test_the_command_prints_any_name_and_any_refusal_of_the_system(tmp_path):
    for name in ("猫", os.fsdecode(b"caf\xe9")):
        write_image(tmp_path / "data" / name / "1.png", np.zeros((8, 8), np.uint8))
    arguments = "check", "cgan", tmp_path / "data", "--out", tmp_path
    said = start("-m", "ganfuse", *arguments, env={"PYTHONIOENCODING": "ascii"}).communicate()[0]
    assert r"  caf\udce9: 1 to train" in said and r"  \u732b: 1 to train" in said
    said = start("-m", "ganfuse", "tag", "model", "x" * 300).communicate()[0]
    assert said.startswith("error: ") and "x" * 300 in said
