"""The shipped manifest on simulated pods: namespaces set up as the kubelet would."""

import os
import signal

import platform_roles as roles
import pytest
from harness import ROOT, children, read
from hosts import WORK

yaml = pytest.importorskip("yaml", reason="reading the manifest needs python3-yaml")
MANIFESTS = ROOT / "configs/kubernetes"
NAME = "psrun-train"
DOMAIN = f"{NAME}.default.svc.cluster.local"


class Pods:
    def __init__(self, lab, network, manifest):
        self.lab, self.network = lab, network
        _, job = yaml.safe_load_all((MANIFESTS / manifest).read_text())
        pod = job["spec"]["template"]["spec"]
        [self.container] = pod["containers"]
        self.domain = f"{pod['subdomain']}.default.svc.cluster.local"
        names = [f"{job['metadata']['name']}-{i}" for i in range(job["spec"]["completions"])]
        self.hosts = [self.create(name) for name in names]

    def create(self, name):
        host = self.network.add(name)
        host.run("hostname", name)
        (self.lab.dir / f"{name}.message").touch()
        host.set_names({f"{name}.{self.domain}\t{name}": host.address})
        return host

    def publish(self, *indices):
        """The Service's DNS records appear."""
        pods = [self.hosts[index] for index in indices] or self.hosts
        for host in self.hosts:
            lines = read(host.hosts_file).splitlines()[:2]
            lines += [f"{pod.address} {pod.name}.{self.domain}" for pod in pods]
            # Over the old records, so that a pod which is starting never misses its own name.
            with open(host.hosts_file, "r+") as names:
                names.write("\n".join(lines).ljust(1024, "\n"))

    def start_one(self, index, *program):
        host = self.hosts[index]
        env = {"JOB_COMPLETION_INDEX": str(index), "HOSTNAME": host.name}
        env |= {
            entry["name"]: "the secret"
            for entry in self.container["env"]
            if "secretKeyRef" in entry["valueFrom"]
        }
        args = self.container["args"]
        flags, own_program = args[: args.index("train")], args[args.index("train") :]
        files = (f"--termination_log={host.name}.message", f"--log_dir={host.name}")
        words = [*self.container["command"], *flags, *files, *(program or own_program)]
        return self.lab.spawn(*roles.as_pid_1(host), *words, env=env)

    def start(self, *program):
        return [self.start_one(i, *program) for i in reversed(range(len(self.hosts)))][::-1]

    def messages(self):
        return [read(self.lab.dir / f"{host.name}.message") for host in self.hosts]


@pytest.fixture
def pods(lab, network):
    roles.install(lab)
    return Pods(lab, network, "job.yaml")


@pytest.mark.parametrize("manifest", ["job.yaml", "elastic.yaml"])
def test_the_manifests_parts_agree(manifest):
    service, job = yaml.safe_load_all((MANIFESTS / manifest).read_text())
    pod = job["spec"]["template"]["spec"]
    args = pod["containers"][0]["args"]
    assert service["metadata"]["name"] == pod["subdomain"]
    assert service["spec"]["clusterIP"] == "None"
    assert service["spec"]["selector"] == {"job-name": job["metadata"]["name"]}
    assert job["spec"]["completionMode"] == "Indexed"
    most = int(args[args.index("--nnodes") + 1].split(":")[-1])
    assert job["spec"]["parallelism"] == job["spec"]["completions"] == most
    assert pod["terminationGracePeriodSeconds"] > 2 * int(args[args.index("--grace") + 1])


def test_the_manifest_trains_once_dns_has_caught_up(pods):
    runs = pods.start()
    runs[2].wait_for(f"{NAME}-0.{DOMAIN}")
    pods.publish()
    assert all("not a secret" not in run.expect(0).err for run in runs)
    assert "test auc=" in runs[0].out
    assert pods.messages() == [""] * 3


def test_the_index_is_the_rank_and_the_secret_stays_with_psrun(lab, pods):
    pods.publish()
    for run in pods.start("--workers_per_node=1", "reporter.py"):
        run.expect(0)
    assert roles.layout(lab) == roles.one_of_each_on(pods.hosts)
    assert "the secret" not in read(lab.dir / "trainer.1.json")


def test_every_pods_termination_message_has_the_cause(pods):
    pods.publish()
    for run in pods.start("--workers_per_node=1", "failer"):
        run.expect(7)
    [message] = set(pods.messages())
    assert message.startswith(f"trainer.1 on {NAME}-1 exited with status 7: ValueError: bad row\n")


def test_deleting_one_pod_stops_all_in_order(lab, pods):
    pods.publish()
    runs = pods.start("--workers_per_node=1", "saver")
    roles.await_savers(lab, 6)
    os.kill(children(runs[2].pid)[0], signal.SIGTERM)
    for run in runs:
        run.expect(143)
    roles.assert_saved_in_order(lab, 3)


@pytest.mark.parametrize("leader", [(), (f"--master={NAME}-0.{DOMAIN}",)])
def test_a_rank_of_the_users_keeps_the_termination_message(pods, leader):
    pods.publish()
    words = (*leader, "--workers_per_node=1", "failer")
    for run in [pods.start_one(i, f"--rank={i}", *words) for i in range(3)]:
        run.expect(7)
    assert all(message.startswith("trainer.1 on") for message in pods.messages())


@pytest.mark.parametrize("victim", [0, 2])
def test_the_peers_of_a_pod_that_is_killed_whole_hint_at_memory(lab, pods, victim):
    pods.publish()
    runs = pods.start("--workers_per_node=1", "saver")
    roles.await_savers(lab, 6)
    first = children(runs[victim].pid)[0]
    # The kernel ends the rest of the pod a moment later, which is time enough for a goodbye.
    os.kill(children(first)[-1], signal.SIGSTOP)
    os.kill(first, signal.SIGKILL)
    runs.pop(victim).process.wait()
    assert all("OOMKilled" in run.expect(125).err for run in runs)
    assert ["OOMKilled" in text for text in pods.messages()] == [i != victim for i in range(3)]


def test_a_pod_without_a_subdomain_is_told_the_remedy(pods):
    pod = pods.hosts[1]
    pod.set_names({pod.name: pod.address})
    assert "set `subdomain`" in pods.start_one(1).expect(2).err
    assert "set `subdomain`" in pods.messages()[1]


def test_replaced_pods_rejoin_and_pod_0_founds_no_second_job(lab, network):
    pods = Pods(lab, network, "elastic.yaml")
    work = ("--workers_per_node=1", "--servers_per_node=0", "--last_call=0.1", "sh", "-c", WORK)
    runs = {index: pods.start_one(index, *work) for index in (0, 1)}
    pods.publish(0, 1)
    runs[1].wait_for("attempt 0: 1 of 2")
    pods.publish(0, 1, 2)
    runs[2] = pods.start_one(2, *work).wait_for("attempt 1: 2 of 3")

    os.kill(children(runs[0].pid)[0], signal.SIGTERM)
    runs[0].expect(143)
    runs[1].wait_for("attempt 2: 0 of 2")
    pods.publish(1, 2, 3)
    runs[3] = pods.start_one(3, *work).wait_for("attempt 3: 2 of 3")
    pods.hosts[0] = pods.create(pods.hosts[0].name)
    pods.publish()
    runs[0] = pods.start_one(0, *work).wait_for("attempt 4: 1 of 4")
    lab.write("go", "")
    assert all(run.expect(0) for run in runs.values()) and "attempt 0" not in runs[0].out
