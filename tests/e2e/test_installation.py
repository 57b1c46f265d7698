"""The build under test, as `cmake --install` leaves it."""

import fcntl
import re

import pytest
from harness import BUILD, ROOT, setting
from installed import (
    GLIBC,
    PROGRAMS,
    SERVER_AND_CLIENT,
    check_job,
    check_notices,
    check_python_package,
    check_python_sdk,
    check_tables,
    check_user_project,
    complete,
    libraries,
    run,
)


def flags_of(program):
    """Every flag that begins an entry of --help."""
    entries = re.findall(r"^  (--.*?)(?:  |$)", run(program, "--help"), re.M)
    flags = {flag for entry in entries for flag in re.findall(r"(?:^|, )(--\w+)", entry)}
    assert flags
    return flags


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The build under test, installed and then moved."""
    folder = tmp_path_factory.mktemp("installed")
    # Installing writes into the build folder, which parallel tests share.
    with open(BUILD / ".install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = set(BUILD.iterdir())
        run("cmake", "--install", BUILD, "--prefix", folder / "first")
        assert set(BUILD.iterdir()) == before, "under sudo, what is left would be root's"
    return (folder / "first").rename(folder / "moved here")


def test_an_installation_runs_the_bundled_job_and_a_python_role(lab, installed):
    check_job(lab, installed)
    path = f"PYTHONPATH={installed}/lib/python3/dist-packages"
    check_python_sdk(lab, installed, "--env", path)


def test_an_installation_has_the_python_package_and_its_fixture(lab, installed):
    folder = installed / "lib/python3/dist-packages"
    check_python_package(lab, installed, PYTHONPATH=str(folder))
    assert (folder / "psrun/py.typed").exists()
    check_tables(lab, installed, PYTHONPATH=str(folder))


def test_a_users_project_links_the_sdk_and_the_client(lab, installed):
    sanitizers = setting("PSRUN_SANITIZE")
    check_user_project(
        lab,
        installed,
        f"-DCMAKE_CXX_COMPILER={setting('CMAKE_CXX_COMPILER')}",
        f"-DCMAKE_CXX_FLAGS={f'-fsanitize={sanitizers}' if sanitizers else ''}",
    )


def test_a_static_build_loads_only_glibc_and_has_the_notices_of_the_rest(installed):
    if not (installed / "share/doc/psrun/notices/zeromq3.txt").exists():
        pytest.skip("this build does not link Debian's archives")
    for program in (*PROGRAMS.values(), *SERVER_AND_CLIENT):
        assert libraries(installed / program) <= GLIBC
    check_notices(installed, installed / "bin/psrun")


@pytest.mark.parametrize("name", PROGRAMS)
def test_man_pages_have_an_entry_for_every_flag(installed, name):
    page = (installed / f"share/man/man1/{name}.1").read_text().replace("\\-", "-")
    terms = " ".join(re.findall(r"^\.TP\n\\fB(.*)\\fR\n\\&\S", page, re.M))
    assert flags_of(installed / PROGRAMS[name]) <= set(re.findall(r"--\w+", terms))


@pytest.mark.parametrize(
    ("name", "line"),
    [("psrun", "psrun --"), ("psctl", "psctl --"), ("psrun-train", "psrun --no_prefix train --")],
)
def test_completion_offers_every_flag(installed, tmp_path, name, line):
    assert complete(installed, line, tmp_path) == flags_of(installed / PROGRAMS[name])


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("psrun --framework t", {"tensorflow", "torch"}),
        ("psrun --framework=to", {"torch"}),
        ("psrun --log-dir t", {"today"}),
        ("psrun --workers_per_node ", {"cpu", "gpu"}),
        ("psrun --master a:1 --dry_run t", {"today", "tool.py", "train"}),
        ("psrun tool.py --work", set()),
        ("psrun train --mode a", {"async"}),
        ("psctl --log_dir logs st", {"stacks", "status", "stop"}),
        ("psctl status --", {"--json"}),
        ("psctl notify ", {"ready", "beat", "progress", "fail"}),
    ],
)
def test_completion_follows_the_command_line(installed, tmp_path, line, offered):
    (tmp_path / "today").mkdir()
    (tmp_path / "tool.py").touch()
    assert complete(installed, line, tmp_path) == offered


def test_the_conda_recipe_has_this_version(installed):
    version = run(installed / "bin/psrun", "--version").split()[-1]
    assert f"version: {version}\n" in (ROOT / "packaging/conda/recipe.yaml").read_text()
