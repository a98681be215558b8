"""Installed as a user would, outside the checkout, the package does its job."""

import shutil
import sys

import pytest

from tests.support.example import APIS, assert_spans_match_the_server, run_agent
from tests.support.otlp import OtlpReceiver
from tests.support.programs import ROOT, require_program, run


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the work tree as it stands, less what git ignores."""
    git, folder = require_program("git"), tmp_path_factory.mktemp("repository")
    unwanted = shutil.ignore_patterns(".git", ".venv", "node_modules", "__pycache__", ".*_cache")
    shutil.copytree(ROOT, folder, ignore=unwanted, dirs_exist_ok=True)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run(git, "init", cwd=folder)
    run(git, "add", ".", cwd=folder)
    run(git, *author, "commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def sources(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(require_program("uv"), "build", "--out-dir", folder, repository)  # by way of the sdist
    # Older releases of pip refuse a git URL with no host.
    git = "git+" + repository.as_uri().replace("file://", "file://localhost")
    return {"wheel": next(folder.glob("*.whl")).as_uri(), "git": git}


def install(folder, installer, source, extras):
    """The bin folder of a new virtualenv with the package in it."""
    requirement = f"otel-prefixcache[{extras}] @ {source}"
    if installer == "pip":
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin" / "pip", "install", "--no-compile", requirement, cwd=folder)
    else:
        uv = require_program("uv")
        run(uv, "venv", "--python", sys.executable, folder)
        run(uv, "pip", "install", "--python", folder, requirement, cwd=folder)
    where = "import otel_prefixcache; print(otel_prefixcache.__file__)"
    assert run(folder / "bin" / "python", "-c", where, cwd=folder).stdout.startswith(str(folder))
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_installed_copy_exports_a_span_per_turn(llama, sources, tmp_path, installer, source):
    bin_folder = install(tmp_path / "venv", installer, sources[source], "all")
    with OtlpReceiver() as otlp:
        for api in APIS:
            run_agent(bin_folder, llama, otlp, api, cwd=tmp_path)

    assert_spans_match_the_server(otlp.spans(), llama.counts())
    assert "demo" in run(bin_folder / "otel-prefixcache", "--help", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("sdk", "other", "api"), [("anthropic", "openai", "messages"), ("openai", "anthropic", "chat")]
)
def test_either_sdk_alone_is_enough(llama, sources, tmp_path, sdk, other, api):
    bin_folder = install(tmp_path / "venv", "uv", sources["wheel"], f"{sdk},distro")
    assert not list(tmp_path.glob(f"venv/lib/*/site-packages/{other}"))
    with OtlpReceiver() as otlp:
        done = run_agent(bin_folder, llama, otlp, api, cwd=tmp_path)

    assert_spans_match_the_server(otlp.spans(), llama.counts())
    assert done.stderr == ""


def test_with_no_distro_and_no_provider_it_says_why_once(llama, sources, tmp_path):
    bin_folder = install(tmp_path / "venv", "uv", sources["wheel"], "openai")
    with OtlpReceiver() as otlp:
        done = run_agent(bin_folder, llama, otlp, "chat", cwd=tmp_path)

    assert len(llama.counts()) == 3
    assert otlp.received == []
    [line] = done.stderr.splitlines()
    assert "provider" in line
    assert "distro" in line
