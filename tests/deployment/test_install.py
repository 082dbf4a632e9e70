import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import Distribution, version
from pathlib import Path

import pytest

from harness.samples import characters, inputs_of
from harness.servers import Api, Worker

ROOT = Path(__file__).parents[2]
PACKAGED = [
    "kshot",
    "client",
    "models",
    "service",
    "worker",
    "pyproject.toml",
    "README.md",
    ".gitignore",
]


EXAMPLE = """
import sys
import kshot
task = kshot.Client("http://127.0.0.1:8000").adapt([{"text": "charged twice", "label": "billing"}, {"text": "my package is late", "label": "delivery"}], id="tickets")
print(task.predict(["where is my parcel?"])[0].label, "torch" in sys.modules)
task.export("tickets.safetensors")
print(kshot.load("tickets.safetensors").predict(["wrong invoice"])[0].label)
"""  # noqa: E501
ALONE = """
import importlib.util, sys
import kshot_client
task = kshot_client.Client(sys.argv[1]).adapt([-1, 2], targets=[1, 3], initialization="sinusoid-maml")
print(len(task.predict(range(300))), importlib.util.find_spec("kshot"))
"""  # noqa: E501


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_kshot_serves_from_a_folder_with_the_users_own_models(
    tmp_path, origin, broker, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, home, python = (
        tmp_path / "source",
        tmp_path / "home",
        tmp_path / "venv" / "bin" / "python",
    )
    for folder in (source, home):
        folder.mkdir()
    for name in ("models.py", "store.py", "worker.py", "service/__init__.py"):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text("raise RuntimeError('this is not kshot')")
    for name in PACKAGED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, symlinks=True)
        else:
            shutil.copy(ROOT / name, source / name)
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    venv.create(tmp_path / "venv")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    shutil.rmtree(source)
    # The dependencies are borrowed. The checkout is not, as a path file's own aren't followed.
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import kshot; print(kshot.__file__)", cwd=home).startswith(
        str(packages)
    )

    installed = {path.name for path in packages.iterdir()} - {"borrowed.pth"}
    assert {name for name in installed if not name.endswith(".dist-info")} == {"kshot"}
    program = python.with_name("kshot")
    assert run(program, "--version", cwd=home) == f"kshot {version('kshot')}\n"
    settings = broker[1]
    with Worker(home, program, **settings), Api(home, program=program, **settings) as api:
        task = api.adapt(characters([1, 1, 1]), "omniglot-maml")
        predictions = api.predict(task, inputs_of(characters([1, 1, 1], hand=5)))
        if origin == "wheel":
            example = EXAMPLE.replace("http://127.0.0.1:8000", api.url)
            assert run(python, "-c", example, cwd=home) == "delivery False\nbilling\n"
    assert [p["label"] for p in predictions] == ["c0", "c1", "c2"]


def test_the_client_installs_alone_with_only_httpx_and_shares_no_file(
    tmp_path, embedded, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    shutil.copytree(ROOT / "client", tmp_path / "source")
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", tmp_path / "source")
    shutil.rmtree(tmp_path / "source")
    assert run(python, "-c", ALONE, embedded.url, cwd=tmp_path) == "300 None\n"
    (record,) = (tmp_path / "venv").glob("lib/*/site-packages/kshot_client-*")
    client = Distribution.at(record)
    assert [line.partition("<")[0] for line in client.requires] == ["httpx"]
    assert {file.parts[0] for file in client.files} == {"kshot_client", record.name}
    assert client.version == version("kshot")
