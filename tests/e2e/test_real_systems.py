"""The systems whose launch scripts psrun replaces. Each runs by its recipe in the manual."""

import json
import random
import re
import shlex
import subprocess

import pytest
from frameworks import JOBS, conda_environment
from harness import ROOT, read

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
PACKAGES = {
    "chainer": "python=3.9 chainer=7.8.1 numpy<1.24 setuptools<65 mpi4py mpich",
    "horovod": "python=3.9 horovod=0.28.1 pytorch=2.1=cpu* numpy<2",
    "fairseq": "python=3.10 fairseq=0.12.3 pytorch=2.10=cpu*",
    "deepspeed": "python=3.12 pytorch=2.3=cpu* numpy<2 setuptools<70 "
    "tqdm psutil pydantic packaging",
}
# What DeepSpeed imports on CPUs, and conda-forge does not serve.
STAND_INS = {
    "hjson": "from json import *",
    "cpuinfo": "def get_cpu_info(): return {'arch': 'X86_64', 'flags': [], 'vendor_id_raw': ''}",
    "intel_extension_for_pytorch": "",
    "oneccl_bindings_for_pytorch": "",
}


def recipe(system):
    """The words after `psrun` on the manual's line that ends in a comment with that name."""
    manual = read(ROOT / "docs/frameworks.md").replace("\\\n", "")
    return shlex.split(re.search(rf"^psrun (.*)# {system}$", manual, re.MULTILINE)[1])


@pytest.fixture(params=["two hosts", "rehearsal"])
def run(request, lab, cluster):
    def run(environment, *words):
        prefix = conda_environment(environment, *PACKAGES[environment].split())
        lab.env["PATH"] = f"{prefix}/bin:{lab.env['PATH']}"
        if request.param == "two hosts":
            return "".join(node.out for node in cluster.run(2, *words))
        return cluster.run(1, "--local_nodes=2", "--platform=sagemaker", *words)[0].out

    return run


@pytest.mark.parametrize(
    ("system", "environment"), [("ChainerMN", "chainer"), ("Horovod", "horovod")]
)
def test_ranks_on_two_hosts_fit_a_line_together(lab, run, system, environment):
    lab.write("fit.py", read(JOBS / f"{system.lower()}_fit.py"))
    assert run(environment, *recipe(system)).count("hosts=2 weights=[[2.0, 3.0]]") == 4


def test_deepspeed_fits_a_line_under_zero(lab, run):
    prefix = conda_environment("deepspeed", *PACKAGES["deepspeed"].split())
    if not list(prefix.glob("conda-meta/deepspeed-*")):  # By its address, so without its needs.
        search = "micromamba search --override-channels -c conda-forge deepspeed=0.14.0 --json"
        (package,) = json.loads(subprocess.check_output(search.split()))["result"]["pkgs"]
        subprocess.run(["micromamba", "install", "-qyp", prefix, package["url"]], check=True)
    for name, text in STAND_INS.items():
        lab.write(f"{name}.py", text)
    lab.write("fit.py", read(JOBS / "deepspeed_fit.py"))
    lab.env["DS_ACCELERATOR"] = "cpu"
    assert run("deepspeed", *recipe("DeepSpeed")).count("hosts=2 weights=[[2.0, 3.0]]") == 4


def test_fairseq_trains_a_language_model(lab, run):
    draw = random.Random(0)
    lab.write("text", "".join(f"{' '.join(draw.choice('ab') * 9)}\n" for _ in range(400)))
    prepare = conda_environment("fairseq", *PACKAGES["fairseq"].split()) / "bin/fairseq-preprocess"
    files = "--only-source --trainpref text --validpref text --destdir data"
    subprocess.run([prepare, *files.split()], cwd=lab.dir, check=True)
    model = """--task language_modeling --arch transformer_lm --decoder-layers 1 --optimizer adam
        --decoder-embed-dim 16 --decoder-ffn-embed-dim 16 --decoder-input-dim 16 --lr 0.02
        --decoder-output-dim 16 --max-tokens 200 --tokens-per-sample 10 --max-epoch 4
        --cpu --distributed-backend gloo --num-workers 0 --no-save --log-format json"""
    said = run("fairseq", *recipe("fairseq"), *model.split())
    losses = [float(each) for each in re.findall(r'"valid_loss": "(.*?)"', said)]
    assert "training on 4 devices" in said and losses[-1] < min(1, losses[0])
