"""A job on four hosts with two copies of each row, and random faults that it must survive."""

import contextlib
import json
import os
import signal
from functools import partial

from harness import wait_until
from hosts import ElasticJob
from tables import PYTHON, role

HOSTS = 4

# Each life adds to rows of its own, and notes each push that was acknowledged. At the end each
# survivor checks the rows of all lives. The last push of one that was killed may have counted.
COUNTING = """
    import glob
    client = ps.Client()
    table, pushes = client.table("t", 2, optimizer=SUBTRACT), 0
    def rows_of(pid): return np.arange(300) + 300 * pid
    log = os.open(f"pushes.{os.getpid()}", os.O_WRONLY | os.O_CREAT)
    while not os.path.exists("go"):
        psrun.membership()
        table.push(rows_of(os.getpid()), -ones(300))
        pushes += 1
        os.pwrite(log, b"%9d" % pushes, 0)
        psrun.progress(pushes, 10**9)
        time.sleep(0.005)
    assert (table.pull(rows_of(os.getpid())) == pushes).all()
    client.barrier()
    for name in glob.glob("pushes.*"):
        noted = int(open(name).read() or 0)
        assert set(table.pull(rows_of(int(name[7:]))).ravel()) <= {noted, noted + 1}, name
"""


class Churn:
    def __init__(self, lab, network, rng):
        self.lab, self.rng = lab, rng
        self.hosts = [network.add(f"host{n}") for n in range(HOSTS)]
        self.job = ElasticJob(lab, self.hosts, "")
        self.job.flags = (
            f"--nnodes=2:{HOSTS}",
            "--builtin_servers",
            "--restart=process",
            "--max_restart=999",
        )
        self.job.flags += (
            "--servers_per_node=1",
            "--workers_per_node=1",
            "--last_call=0.5",
            "--node_timeout=3",
        )
        self.job.masters = range(HOSTS)
        self.losses = [0] * HOSTS
        self.program = role(lab, COUNTING)
        for node in range(HOSTS):
            self.start(node)

    def start(self, node):
        # Linux shares the processors by session, and each role has one. So each node gets one too:
        # in pytest's session, the nodes of ten busy jobs would starve and miss their heartbeats.
        self.job.start(node, *self.program, env=PYTHON, start_new_session=True)

    def status(self, node):
        run = self.lab.psctl("--log_dir", f"logs{node}", "status", "--json")
        return json.loads(run.out) if run.process.wait() == 0 else {}

    def settle(self, killed=None):
        """Until every node trains, and every slot has two copies."""

        def is_whole(node):
            assert self.job.nodes[node].running, self.job.nodes[node].err[-3000:]
            job = self.status(node)
            processes, slots = job.get("processes", []), job.get("slots", [])
            servers = {each["name"] for each in processes if each["role"] == "pserver"}
            return (
                job.get("survives")
                and len(processes) == 2 * len(self.job.nodes)
                and all(
                    each["state"] in ("running", "ready") and each["pid"] != killed
                    for each in processes
                )
                and all(each.get("progress") for each in processes if each["role"] == "trainer")
                and all(
                    len(servers & {*each["copies"]}) == 2 and not each["copying_to"]
                    for each in slots
                )
                and job
            )

        return [wait_until(partial(is_whole, node), "a whole job") for node in self.job.nodes][-1]

    def strike(self, job):
        away = [node for node in range(HOSTS) if node not in self.job.nodes]
        node = self.rng.choice(list(self.job.nodes))
        # A third loss without notice would have its host set aside.
        ways = ["process", "process", "reset", "notice"] + ["kill", "cut"] * (self.losses[node] < 2)
        how = (
            "arrive"
            if away and self.rng.random() < 0.6
            else self.rng.choice(ways[:3] if away else ways)
        )
        print(how, node)
        if how == "arrive":
            self.start(away[0])
        elif how == "process":
            pid = self.rng.choice(job["processes"])["pid"]
            os.kill(pid, signal.SIGKILL)
            return self.settle(killed=pid)
        elif how == "reset":
            ports = [
                each["endpoint"].split(":")[1]
                for each in job["processes"]
                if each["role"] == "pserver"
            ]
            self.hosts[node].run("ss", "-K", "-t", "dport", "=", self.rng.choice(ports))
        elif how == "notice":
            self.job.give_notice(node)
        else:
            self.lose(node, how == "cut")
        return self.settle()

    def lose(self, node, in_silence):
        self.losses[node] += 1
        run = self.job.nodes.pop(node)
        if in_silence:
            self.hosts[node].cut()
            self.settle()
        own = os.readlink(f"/proc/{run.pid}/ns/net")
        for pid in (run.pid, run.supervisor):
            os.kill(pid, signal.SIGSTOP)
        for pid in self.lab.survivors():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/net") == own:
                    os.kill(pid, signal.SIGKILL)
        run.process.wait()
        if in_silence:
            self.hosts[node].mend()


def survive(lab, network, rng, faults):
    """In one attempt, and with exact counters."""
    churn = Churn(lab, network, rng)
    job = churn.settle()
    attempt = job["attempts"]
    for _ in range(faults):
        job = churn.strike(job)
        assert job["attempts"] == attempt
    lab.write("go", "")
    churn.job.expect(0)
