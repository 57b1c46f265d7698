"""The manifests under the real API server and Job controller. With no kubelet, a test ends pods."""

import json
import subprocess

import pytest
from frameworks import CONFIGS, conda_environment
from harness import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
SERVER = "https://127.0.0.1:6443"


class ControlPlane:
    def __init__(self, lab, host):
        packages = ["etcd", "kubernetes-server=1.34.3", "kubernetes-client=1.34.3"]
        self.lab, self.host = lab, host
        self.bin = conda_environment("kubernetes", *packages) / "bin"
        subprocess.run(["openssl", "genrsa", "-out", lab.dir / "key"], check=True)
        lab.write("tokens", "token,admin,1,system:masters\n")
        config = {
            "clusters": [
                {"name": "c", "cluster": {"server": SERVER, "insecure-skip-tls-verify": True}}
            ],
            "users": [{"name": "u", "user": {"token": "token"}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        lab.write("config", json.dumps(config))
        self.daemons = []
        self.start("etcd", "--unsafe-no-fsync")
        self.start(
            "kube-apiserver",
            f"""--etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --token-auth-file=tokens
            --service-account-key-file=key --service-account-signing-key-file=key
            --service-account-issuer={SERVER} --advertise-address={host.address}
            --watch-cache=false
            --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount""",
        )
        wait_until(lambda: self.kubectl("get", "namespace/default", check=False), timeout=30)
        self.start("kube-controller-manager", f"--kubeconfig={lab.dir}/config --controllers=job")

    def start(self, program, flags):
        self.daemons.append(self.lab.spawn(*self.host.via, self.bin / program, *flags.split()))

    def kubectl(self, *words, check=True):
        command = [*self.host.via, self.bin / "kubectl", f"--kubeconfig={self.lab.dir}/config"]
        done = subprocess.run([*command, *words], env=self.lab.env, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def items(self, kind):
        return json.loads(self.kubectl("get", kind, "--output=json"))["items"]

    def await_pods(self, count):
        """Those that have not ended, by their index."""

        def pending():
            pods = [pod for pod in self.items("pods") if pod["status"]["phase"] == "Pending"]
            return len(pods) == count and sorted(pods, key=lambda pod: pod["spec"]["hostname"])

        return wait_until(pending, timeout=120)  # The pause doubles with each lost pod.

    def end(self, pod, code):
        container = {"name": "psrun", "state": {"terminated": {"exitCode": code}}}
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [container]}
        patch = ["--subresource=status", "--type=merge", "-p", json.dumps({"status": status})]
        self.kubectl("patch", "pod", pod["metadata"]["name"], *patch)

    def verdict(self):
        conditions = wait_until(lambda: self.items("jobs")[0]["status"].get("conditions"))
        return conditions[0]["type"]


@pytest.fixture
def plane(lab, network):
    plane = ControlPlane(lab, network.add("control"))
    yield plane
    for daemon in plane.daemons:
        daemon.process.kill()
        daemon.process.wait()


@pytest.mark.parametrize(("codes", "verdict"), [([0, 0, 0], "Success"), ([125], "Failure")])
def test_a_fixed_job_ends_with_its_pods(plane, codes, verdict):
    plane.kubectl("apply", "-f", CONFIGS / "kubernetes/job.yaml")
    pods = plane.await_pods(3)
    # psrun finds its rank and pod 0 by these.
    assert [pod["spec"]["hostname"] for pod in pods] == [f"psrun-train-{i}" for i in range(3)]
    assert pods[0]["spec"]["subdomain"] in [each["metadata"]["name"] for each in plane.items("svc")]
    assert "JOB_COMPLETION_INDEX" in json.dumps(pods[0]["spec"]["containers"][0]["env"])
    for pod, code in zip(pods, codes):
        plane.end(pod, code)
    assert plane.verdict().startswith(verdict)


@pytest.mark.parametrize(
    ("lost", "code", "verdict"), [([125, 137, 143, 255], 0, "Success"), ([], 1, "Failure")]
)
def test_an_elastic_job_replaces_lost_pods_and_ends_with_any_other(plane, lost, code, verdict):
    plane.kubectl("apply", "-f", CONFIGS / "kubernetes/elastic.yaml")
    for pod, status in zip(plane.await_pods(4), lost):
        plane.end(pod, status)
    pods = plane.await_pods(4)
    assert len(plane.items("pods")) == 4 + len(lost)
    plane.end(pods[2], code)
    assert plane.verdict().startswith(verdict)
