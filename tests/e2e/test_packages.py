"""Packages, each built from a copy of the sources that is deleted before the package is tried."""

import os
import platform
import re
import shutil

import pytest
from dlrm_data import scores, write_clicks
from frameworks import CONFIGS
from harness import ROOT, setting
from installed import (
    GLIBC,
    JOB,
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
from mpi_builds import OPEN_MPI, sums

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

TORCH = ["python=3.12", "pytorch-cpu=2.10"]
# Before 2.34, glibc came in more pieces.
OLDEST_GLIBC, OLDEST_GLIBC_FILES = "2.28", GLIBC | {"libdl.so.2", "libpthread.so.0", "librt.so.1"}


def conda(folder, *packages):
    channel = ("--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "--yes", "--quiet", "--prefix", folder, *channel, *packages)
    return folder


def glibc_needed(program):
    versions = re.findall(r"GLIBC_(\d+)\.(\d+)", run("readelf", "--version-info", program))
    return max((int(major), int(minor)) for major, minor in versions)


def test_libraries_of_an_environment_on_path_are_not_mixed_in(tmp_path):
    prefix = conda(tmp_path / "environment", "fmt", "zeromq")
    env = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "CONDA_PREFIX": str(prefix)}
    run("cmake", "-S", ROOT, "-B", tmp_path / "build", "-DPSRUN_TESTS=OFF", env=env)
    assert f"={prefix}" not in (tmp_path / "build/CMakeCache.txt").read_text()


class Checkout:
    """A git repository with the working tree's files, removed when the `with` block ends."""

    def __init__(self, folder):
        self.dir = folder / "checkout"
        self.build = self.dir / "build"
        # With the same flags and relative paths, every build here shares ccache's results.
        self.env = {"CCACHE_BASEDIR": str(folder), "TMPDIR": str(folder)}
        self.env["PSRUN_BUILD_DIR"] = str(self.build)
        self.env["CXX"] = setting("CMAKE_CXX_COMPILER")
        self.env["CMAKE_ARGS"] = f"-DPSRUN_WERROR={setting('PSRUN_WERROR')}"

    def __enter__(self):
        listed = run("git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard")
        for name in listed.split("\0"):
            if (ROOT / name).is_file():
                (self.dir / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(ROOT / name, self.dir / name)
        self.run("git", "init")
        self.run("git", "add", ".")
        self.run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Copy")
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.dir)

    def run(self, *command, **options):
        return run(*command, env=self.env, cwd=self.dir, **options)

    def compile(self, *options):
        common = ("-G", "Ninja", "-DPSRUN_TESTS=OFF", self.env["CMAKE_ARGS"])
        self.run("cmake", "-S", ".", "-B", self.build, *common, *options)
        self.run("cmake", "--build", self.build, "--parallel", os.cpu_count())

    def pack(self, generator, folder, **options):
        config = self.build / "CPackConfig.cmake"
        return self.run("cpack", "--config", config, "-G", generator, "-B", folder, **options)


@pytest.mark.parametrize("link", ["static", "shared"])
def test_debian_package(lab, link):
    with Checkout(lab.dir) as checkout:
        checkout.compile(f"-DPSRUN_LINK={link}")
        checkout.pack("DEB", lab.dir)
        if link == "shared":
            assert "is not portable" in checkout.pack("TGZ", lab.dir, status=1)
        else:
            assert "The archive runs on glibc 2." in checkout.pack("TGZ", lab.dir)
    (package,) = lab.dir.glob("psrun_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert "libc6 (>= " in depends
    assert ("libzmq5" in depends) == (link == "shared")

    # dpkg checks the dependencies against this machine's packages, but installs under `root`.
    root = lab.dir / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    shutil.copy("/var/lib/dpkg/status", root / "var/lib/dpkg")
    dpkg = ("dpkg", f"--root={root}", "--log=/dev/null", "--force-not-root,script-chrootless")
    run(*dpkg, "--install", package)
    prefix = root / "usr"
    check_job(lab, prefix)
    check_user_project(lab, prefix)
    path = f"PYTHONPATH={prefix}/lib/python3/dist-packages"
    check_python_sdk(lab, prefix, "--env", path, "--env", "PYTHONDONTWRITEBYTECODE=")
    check_python_package(lab, prefix, PYTHONPATH=path.partition("=")[2], PYTHONDONTWRITEBYTECODE="")
    check_tables(lab, prefix, PYTHONPATH=path.partition("=")[2])
    for name in PROGRAMS:
        page = run("man", "--warnings", "-M", prefix / "share/man", name)
        assert page.startswith(f"{name.upper()}(1)")
    assert complete(prefix, "psrun --server_nu", lab.dir) == {"--server_num"}
    run(*dpkg, "--purge", "psrun")
    assert not list(prefix.rglob("*ps*"))


def make_portable(lab, processor, conda_platform, debian_name):
    """Checks the packages. Returns a folder with the archive in usr/local and the oldest glibc."""
    root = lab.dir / "root"
    prefix = root / "usr/local"
    for folder in (prefix, "lib", "lib64", "proc", "dev", "tmp"):
        (root / folder).mkdir(parents=True)
    with Checkout(lab.dir) as checkout:
        checkout.run("scripts/portable", processor)
        made = checkout.build / "portable"
        (archive,) = made.glob(f"psrun-*-linux-{processor}.tar.gz")
        run("tar", "-xf", archive, "--strip-components=1", "-C", prefix)
        check_notices(prefix, made / processor / "bin/psrun")
        (package,) = made.glob(f"psrun_*_{debian_name}.deb")
        assert run("dpkg-deb", "--field", package, "Depends") == f"libc6 (>= {OLDEST_GLIBC})\n"

    needed = max(
        glibc_needed(prefix / program) for program in (*PROGRAMS.values(), *SERVER_AND_CLIENT)
    )
    assert (prefix / "share/doc/psrun/oldest-glibc").read_text() == "{}.{}\n".format(*needed)
    for name, program in PROGRAMS.items():
        assert not re.search("R(UN)?PATH", run("readelf", "--dynamic", prefix / program))
        assert ".TP" in (prefix / f"share/man/man1/{name}.1").read_text()

    glibc = conda(lab.dir / "glibc", f"sysroot_{conda_platform}={OLDEST_GLIBC}")
    (glibc,) = glibc.glob(f"{processor}-conda-linux-gnu/sysroot/lib64")
    for library in OLDEST_GLIBC_FILES:
        shutil.copy(glibc / library, root / "lib64")
    loader = re.search(r"interpreter: /(.*)\]", run("readelf", "-l", prefix / "bin/psrun"))[1]
    shutil.copy(glibc / os.path.basename(loader), root / loader)
    return root


def check_portable(lab, root, setup, seen_as):
    """Runs jobs after the shell line `setup`, in namespaces where `root` is at `seen_as`."""

    def start(program, *words):
        inside = ("unshare", "--map-root-user", "--mount", "sh", "-c", f'{setup} "$@"', "sh")
        return lab.spawn(*inside, f"{seen_as}/{program}", *words, cwd=root)

    assert f"version {OLDEST_GLIBC}" in start("lib64/libc.so.6").expect(0).out
    psrun = "usr/local/bin/psrun"
    assert "test auc=" in start(psrun, *JOB).expect(0).out
    assert "succeeded" in start("usr/local/bin/psctl", "status").expect(0).out
    # Two nodes talk through TCP and libsodium, and a bad flag travels as an exception.
    assert "test auc=" in start(psrun, "--local_nodes", 2, *JOB).expect(0).out
    assert "--no_such_flag" in start(psrun, "--no_such_flag").expect(2).err


on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")


@on_x86
def test_portable_archive_runs_with_nothing_but_the_oldest_glibc(lab, cluster):
    root = make_portable(lab, "x86_64", "linux-64", "amd64")
    enter = "mount --rbind /proc proc && mount --rbind /dev dev && exec chroot ."
    check_portable(lab, root, enter, seen_as="")
    check_user_project(lab, root / "usr/local")
    # Open MPI finds its peers through the archive's own PMIx server.
    (host,) = cluster.hosts(1)
    host.run("mount", "-t", "tmpfs", "hidden", os.path.dirname(portable_toolchain()))
    job = [root / "usr/local/bin/psrun", "--framework=mpi", "--local_nodes=2"]
    assert len(sums([lab.spawn(*host.via, *job, OPEN_MPI.build(lab, "mpi_sum")).expect(0)])) == 2


@on_x86
def test_portable_archive_for_arm_runs_under_qemu(lab):
    root = make_portable(lab, "aarch64", "linux-aarch64", "arm64")
    # From Linux 6.7 on, a user namespace can have binfmt_misc rules of its own, which end with it.
    elf_machine_is_arm = r"M:18:\xb7\x00:"
    lab.write("rule", f":aarch64:{elf_machine_is_arm}:{shutil.which('qemu-aarch64')}:")
    (lab.dir / "binfmt").mkdir()
    enter = "mount -t binfmt_misc none ../binfmt && cat ../rule >../binfmt/register && exec"
    lab.env["QEMU_LD_PREFIX"] = str(root)
    check_portable(lab, root, enter, seen_as=root)


def portable_toolchain():
    return run(ROOT / "scripts/portable-toolchain").splitlines()[-1]


def test_the_portable_toolchain_finds_nothing_of_this_machine(lab):
    lab.write("lib/pkgconfig/stray.pc", "Name: stray\nDescription:\nVersion: 1\n")
    lab.write(
        "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.22)
        project(probe CXX)
        find_package(PkgConfig REQUIRED)
        foreach(name libsodium gtest stray)
          pkg_check_modules(${name} QUIET ${name})
        endforeach()
        find_package(GTest CONFIG QUIET)
        message("found: ${libsodium_FOUND},${gtest_FOUND},${stray_FOUND},${GTest_FOUND}")
        """,
    )
    env = {"PKG_CONFIG_PATH": f"{lab.dir}/lib/pkgconfig", "CMAKE_PREFIX_PATH": str(lab.dir)}
    configure = ("cmake", "-S", lab.dir, "-B")
    assert "found: 1,1,1,1\n" in run(*configure, lab.dir / "native", env=env)
    toolchain = ("--toolchain", portable_toolchain())
    assert "found: 1,,,0\n" in run(*configure, lab.dir / "portable", *toolchain, env=env)


def check_examples(lab, prefix, network):
    """With nothing of the checkout but copies of the examples."""
    shutil.copytree(CONFIGS / "examples", lab.dir / "examples")
    host = network.add("host")
    host.run("hostname", "host")
    network.publish_names()

    def finish(*command):
        env = {"PATH": f"{prefix}/bin:/usr/bin:/bin"}
        return lab.spawn(*host.via, *command, env=env).expect(0, timeout=300)

    assert "4 passed" in finish("pytest", "examples/testing").out
    write_clicks(lab)
    dlrm = ("examples/dlrm.py", "--train=train", "--test=test", "--epochs=4")
    assert scores(finish("psrun", "--framework=torch", "--builtin_servers", *dlrm).out)[0] > 0.9
    ranks = finish("psrun", "--framework=mpi", "--local_nodes=2", OPEN_MPI.build(lab, "mpi_sum"))
    assert sums([ranks]) == ["rank 0 of 2 sum 1", "rank 1 of 2 sum 1"]


@pytest.mark.parametrize("source", ["wheel", "portable wheel", "sdist", "git"])
def test_pip(lab, network, source):
    with_examples = source in ("wheel", "git")
    python = TORCH if with_examples else ["python"]
    prefix = conda(lab.dir / "python", *python, "pip", "pytest", "numpy", "scikit-build-core")
    python = prefix / "bin/python"
    install = (python, "-m", "pip", "install", "--no-index")
    options = ("--no-build-isolation", "--config-settings=build-dir=build")
    glibc = GLIBC
    with Checkout(lab.dir) as checkout:
        if source == "portable wheel":
            checkout.env["CMAKE_TOOLCHAIN_FILE"] = portable_toolchain()
            # With the flags of scripts/portable and a folder as deep, ccache has it all.
            del checkout.env["CMAKE_ARGS"]
            options = (options[0], f"{options[1]}/portable/wheel")
            glibc = OLDEST_GLIBC_FILES
        if source == "git":
            checkout.run(*install, *options, f"git+file://{checkout.dir}")
        elif source == "sdist":
            script = "import scikit_build_core.build as backend; backend.build_sdist('..')"
            checkout.run(python, "-c", script)
            checkout.run(*install, *options, *lab.dir.glob("psrun-*.tar.gz"))
        else:
            checkout.run(python, "-m", "pip", "wheel", "--no-index", *options, "-w", lab.dir, ".")
    if source.endswith("wheel"):
        (wheel,) = lab.dir.glob("psrun-*-py3-none-linux_*.whl")
        run(*install, wheel)

    for program in (*PROGRAMS.values(), *SERVER_AND_CLIENT):
        assert libraries(prefix / program) <= glibc  # So it is a native program, too.
        assert source != "portable wheel" or glibc_needed(prefix / program) <= (2, 28)
    check_job(lab, prefix)
    check_python_sdk(lab, prefix, "--python", python)
    check_python_package(lab, prefix, python)
    check_tables(lab, prefix, python)
    if with_examples:
        check_examples(lab, prefix, network)
    version = run(prefix / "bin/psrun", "--version").split()[-1]
    assert f"Version: {version}\n" in run(python, "-m", "pip", "show", "psrun")
    run(python, "-m", "pip", "uninstall", "--yes", "psrun")
    assert not any((prefix / program).exists() for program in PROGRAMS.values())


def test_conda_package(lab):
    builder = conda(lab.dir / "builder", "rattler-build") / "bin/rattler-build"
    with Checkout(lab.dir) as checkout:
        checkout.env = {}
        flags = ("--channel", "conda-forge", "--output-dir", lab.dir / "made")
        checkout.run(builder, "build", "--recipe", "packaging/conda", *flags)
    # The recipe builds with the newest Python.
    packages = ("psrun", "python=3.12", "pytest", "numpy")
    prefix = conda(lab.dir / "python", "--channel", lab.dir / "made", *packages)
    check_job(lab, prefix)
    check_python_package(lab, prefix, prefix / "bin/python")
    check_tables(lab, prefix, prefix / "bin/python")
    notices = {file.stem: file.read_text() for file in prefix.glob("share/doc/psrun/notices/*")}
    assert notices.keys() == {"cppzmq", "fmt", "libboost-headers", "nlohmann_json", "spdlog"}
    assert all("Permission is hereby granted" in text for text in notices.values())


def check_build(lab, *options):
    prefix = lab.dir / "prefix"
    with Checkout(lab.dir) as checkout:
        checkout.compile(*options)
        checkout.run("cmake", "--install", checkout.build, "--prefix", prefix)
    check_job(lab, prefix)
    assert "not found" in lab.spawn(prefix / "bin/psrun", "no_such_program").expect(127).err
    return prefix / "bin/psrun"


def test_builds_with_clang(lab):
    psrun = check_build(lab, "-DCMAKE_CXX_COMPILER=clang++", "-DCMAKE_BUILD_TYPE=None")
    assert "clang version" in run("readelf", "--string-dump=.comment", psrun)


def test_builds_with_the_newest_boost(lab):
    boost = conda(lab.dir / "boost", "libboost-devel")
    (package,) = boost.glob("lib/cmake/Boost-*")
    psrun = check_build(lab, f"-DBoost_DIR={package}")
    assert str(boost) in run("ldd", psrun)
