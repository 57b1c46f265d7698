"""The source keeps its layers, and the manual keeps up with the flags."""

import re

import pytest
from harness import ROOT

PURE = {"base", "planner", "orchestrator", "report"}
EFFECTS = {"spawner", "health", "logging"}
MAY_INCLUDE = {
    "base": set(),
    "planner": {"base"},
    "orchestrator": {"base", "planner"},
    "report": {"base", "planner", "orchestrator"},
    **{layer: {"base"} for layer in EFFECTS | {"sidecars"}},
    "platforms": PURE,
    "runtime": PURE | EFFECTS | {"platforms"},
    "cli": PURE | EFFECTS | {"platforms", "runtime"},
}
ONLY_IN = {"boost/process": "spawner", "boost/program_options": "cli", "zmq": "health"}


def includes(folder):
    found = [
        (path, name)
        for path in folder.rglob("*.?pp")
        for name in re.findall(r'#include ["<](.*)[">]', path.read_text())
    ]
    assert found
    return found


@pytest.mark.parametrize("layer", sorted(p.name for p in (ROOT / "src").iterdir() if p.is_dir()))
def test_includes_point_one_way(layer):
    for path, name in includes(ROOT / "src" / layer):
        top = name.split("/")[0]
        assert top not in MAY_INCLUDE or top in MAY_INCLUDE[layer] | {layer}, f"{path}: {name}"
        for library, owner in ONLY_IN.items():
            assert owner == layer or not name.startswith(library), f"{path}: {name}"


@pytest.mark.parametrize("layer", ["planner", "orchestrator", "report"])
def test_the_core_has_no_clock_and_no_io(layer):
    for path, name in includes(ROOT / "src" / layer):
        assert not name.endswith(".h") and name not in ("base/files.hpp", "fstream", "thread"), path
        assert "monotonic_now" not in path.read_text(), path


OWN_FILES = {
    "paddle|heter(?!o)|with_gloo": "planner/frameworks/paddle",
    "torch|(?-i:master_addr)|standalone": "planner/frameworks/torch",
    "tensorflow|chief": "planner/frameworks/tensorflow",
    "dmlc|scheduler": "planner/frameworks/dmlc",
    "(?<![a-z])mpi(?![a-z])": "planner/frameworks/mpi|orchestrator/bootstrap/",
    "sagemaker|hyperparameter": "platforms/sagemaker/",
    "slurm|srun(?<!psrun)": "platforms/slurm/",
    "kubernetes": "platforms/kubernetes",
}
TABLES = "planner/frameworks/framework.cpp|platforms/platform.cpp"


@pytest.mark.parametrize(("words", "owner"), OWN_FILES.items())
def test_only_its_own_files_and_a_table_name_a_framework_or_platform(words, owner):
    # SageMaker's settings name the frameworks that it supports, and --help has examples.
    allowed = f"{owner}|{TABLES}|platforms/sagemaker/|sidecars/"
    naming = []
    for path in (ROOT / "src").rglob("*.?pp"):
        code = re.sub(r'//.*|(?s:R"\(.*?\)")', "", path.read_text())
        if re.search(words, code, re.IGNORECASE):
            naming.append(str(path.relative_to(ROOT / "src")))
    assert naming and [name for name in naming if not re.match(allowed, name)] == []


SERVER_LAYERS = ["table", "protocol", "core", "replication", "saves", "client", "transport"]


@pytest.mark.parametrize("layer", SERVER_LAYERS[:-1])
def test_the_parameter_server_includes_one_way_and_only_its_transport_has_sockets(layer):
    for path, name in includes(ROOT / "roles/ps" / layer):
        if name.startswith("ps/"):
            assert name.split("/")[1] in SERVER_LAYERS[: SERVER_LAYERS.index(layer) + 1], path
        assert not name.startswith(("zmq", "psrun/sdk")), path
        if layer in ("core", "replication"):
            assert not name.endswith(".h") and name not in ("filesystem", "fstream"), path
            assert "_clock" not in path.read_text(), path


def test_roles_see_nothing_of_the_launcher():
    for path, name in includes(ROOT / "roles"):
        assert name.split("/")[0] not in MAY_INCLUDE, f"{path}: {name}"


def test_the_reference_has_every_flag(lab):
    flags = set(re.findall(r"^  (--\w+)", lab.psrun("--help").expect(0).out, re.MULTILINE))
    documented = set(re.findall(r"--\w+", (ROOT / "docs/reference.md").read_text()))
    assert len(flags) > 50 and flags - documented == set()
