"""Checks of an installed psrun, however it got there."""

import os
import re
import shutil
import subprocess
import sys

from harness import ROOT, client_python

PROGRAMS = {"psrun": "bin/psrun", "psctl": "bin/psctl", "psrun-train": "libexec/psrun/train"}
SERVER_AND_CLIENT = ("libexec/psrun/psrun-server", "libexec/psrun/psrun-client.so")
GLIBC = {"libc.so.6", "libm.so.6"}
EMBEDDED = ("boost", "cppzmq", "fmt", "gcc", "sodium", "json", "spdlog", "yaml", "zeromq", "zlib")
JOB = ("--server_num", 2, "--worker_num", 4, "train")


def run(*command, env=None, status=0, **options):
    done = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    assert done.returncode == status, done.stdout[-6000:]
    return done.stdout


def libraries(program):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", program))
    return {name for name in needed if not name.startswith("ld-")}


def check_job(lab, prefix):
    job = lab.spawn(prefix / "bin/psrun", *JOB, env={"PATH": "/usr/bin:/bin"}).expect(0)
    assert "test auc=" in job.out
    assert str(prefix / "libexec/psrun/train") in job.err
    assert "succeeded" in lab.spawn(prefix / "bin/psctl", "status").expect(0).out
    assert not (prefix / "bin/train").exists(), "it would shadow SageMaker's own"


def check_python_sdk(lab, prefix, *flags):
    lab.write("role.py", "import psrun_sdk as sdk; sdk.progress(1, 1); print(sdk.__file__)")
    job = lab.spawn(prefix / "bin/psrun", "--server_num", 0, *flags, "role.py").expect(0)
    assert str(prefix) in job.out


def check_python_package(lab, prefix, python=sys.executable, **env):
    """With no psrun on PATH, pytest finds the fixture, and the package its own programs."""
    test = f"""
        import psrun

        def where():
            return psrun.__file__

        def test_job(psrun_job):
            files = psrun_job(where, server_num=0).wait().values
            assert files["trainer.1"].startswith({str(prefix)!r})
            psrun_job("train", console="none").wait_for("test auc=")
    """
    lab.write("test_job.py", test)
    env["PATH"] = "/usr/bin:/bin"
    assert "1 passed" in lab.spawn(python, "-m", "pytest", "test_job.py", env=env).expect(0).out


def check_tables(lab, prefix, python=sys.executable, **env):
    role = f"""
        from psrun import ps
        assert ps.__file__.startswith({str(prefix)!r})
        client = ps.Client(mode="sync")
        table = client.table("t", 1, optimizer=ps.SGD(lr=1))
        table.push([7], [[1.5]])
        client.save("state")
        print(ps.read("state")["t"][1], table.pull([7]))
    """
    words = ("--builtin_servers", client_python(lab, python), lab.write("tables.py", role))
    job = lab.spawn(prefix / "bin/psrun", *words, env={**env, "PATH": "/usr/bin:/bin"})
    assert job.expect(0).out.count("[[-3.]] [[-3.]]") == 2


def check_user_project(lab, prefix, *options):
    shutil.copytree(ROOT / "tests/fixtures/user_project", lab.dir / "user")
    build = lab.dir / "user/build"
    run("cmake", "-S", build.parent, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    run("cmake", "--build", build)
    job = lab.spawn(prefix / "bin/psrun", "--worker_num", 3, build / "role").expect(0)
    assert job.out.count("weight=3\n") == 3


def check_notices(prefix, unstripped_psrun):
    folder = prefix / "share/doc/psrun/notices"
    notices = " ".join(notice.stem for notice in folder.glob("*.txt") if notice.read_text())
    for name in EMBEDDED:
        assert name in notices
    assert (folder / "common-licenses/LGPL-3").exists()
    has_notice = any("WIDE Project" in notice.read_text() for notice in folder.glob("*.txt"))
    assert has_notice == (" sha1_loop" in run("readelf", "--symbols", unstripped_psrun))


def complete(prefix, line, folder):
    """What bash would offer with the cursor at the end of `line`."""
    script = r"""
        source "$1/share/bash-completion/completions/$2"
        COMP_LINE=$3 COMP_POINT=${#3}
        "$(complete -p "$2" | sed -E 's/.*-F (\S+).*/\1/')" "$2" "${3##*[ =]}"
        printf '%s\n' "${COMPREPLY[@]}"
    """
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin"}
    words = (prefix, line.split()[0], line)
    return set(run("bash", "-c", script, "bash", *words, env=env, cwd=folder).split())
