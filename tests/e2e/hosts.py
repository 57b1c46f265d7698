"""The nodes of one job, on loopback addresses or on test hosts."""

import json
import os
import signal

import pytest
from harness import free_port, wait_until

BLOCK = "echo up; exec sleep 600"
UNTIL_GO = "echo up; until [ -e go ]; do sleep 0.01; done"
# A thread of psrun's makes the logs and writes the events, so a role may be ahead of it.
UNTIL_EVENT = "until grep -qs %s logs/events.jsonl; do sleep 0.01; done"
SAY = "echo attempt $PSRUN_RESTART_COUNT: $PSRUN_NODE_RANK of $PSRUN_NODE_COUNT"
WORK = f"{SAY}; until [ -e go ]; do sleep 0.01; done"
NODES = pytest.mark.parametrize("nodes", [(), ("--local_nodes", 2)], ids=["one node", "two nodes"])


class Job:
    """Each node is a psrun of its own, with a log folder of its own."""

    def __init__(self, lab, hosts, *flags):
        self.lab, self.port, self.flags = lab, free_port(), flags
        loopback = isinstance(hosts, int)
        self.hosts = [] if loopback else hosts
        self.addresses = [host.address for host in self.hosts]
        self.addresses += [f"127.0.0.{n + 1}" for n in range(hosts if loopback else 0)]
        self.nodes = {}

    def where(self):
        return ["--cluster_node_ips", ",".join(self.addresses), "--control_port", self.port]

    def start(self, rank, *words, **options):
        where = self.where()
        if self.hosts:
            options["via"] = [*self.hosts[rank].via, *options.get("via", [])]
        else:
            where += ["--node_ip", self.addresses[rank]]
        flags = [*where, "--log_dir", f"logs{rank}", *self.flags]
        self.nodes[rank] = self.lab.psrun(*flags, *words, **options)
        return self.nodes[rank]

    def start_all(self, *words, **options):
        for rank in reversed(range(len(self.addresses))):
            self.start(rank, *words, **options)
        return self

    def run_script(self, script):
        """Returns once a process on every node has said `up`."""
        for node in self.start_all("sh", "-c", script).nodes.values():
            node.wait_for("] up")
        return self

    def kill(self, rank):
        """Both of its processes at once, so that it says no goodbye."""
        node = self.nodes.pop(rank)
        supervisor = node.supervisor
        os.kill(node.pid, signal.SIGSTOP)
        os.kill(supervisor, signal.SIGKILL)
        node.send(signal.SIGKILL)
        node.process.wait()

    def expect(self, status):
        """Returns the last words of each node, in rank order."""
        errors = [self.nodes[rank].expect(status).err for rank in sorted(self.nodes)]
        return [text[text.rindex("psrun: ") :] for text in errors]

    def expect_one_verdict(self, status):
        blocks = self.expect(status)
        assert len(set(blocks)) == 1, blocks
        return blocks[0]


class ElasticJob(Job):
    """Nodes are known by their position in `hosts`, which need not be their rank."""

    def __init__(self, lab, hosts, nnodes, *flags, script=WORK):
        super().__init__(lab, hosts, "--nnodes", nnodes, "--servers_per_node=0", *flags)
        self.script = script
        self.masters = [0]

    def where(self):
        return ["--master", ",".join(f"{self.addresses[n]}:{self.port}" for n in self.masters)]

    def add(self, *nodes, flags=()):
        for node in nodes:
            self.start(node, *flags, "sh", "-c", self.script)
        return self

    def give_notice(self, node):
        self.nodes[node].send(signal.SIGTERM)
        self.nodes.pop(node).expect(143)
        return self

    def wait_for_attempt(self, attempt, *nodes):
        """It must have just these nodes, in this order."""
        for rank, node in enumerate(nodes):
            self.nodes[node].wait_for(f"attempt {attempt}: {rank} of {len(nodes)}")
        return self

    def events(self, name, *keys, folder="logs0"):
        lines = self.lab.log("events.jsonl", folder).split("\n")[:-1]
        found = [event for event in map(json.loads, lines) if event["event"] == name]
        return [tuple(event[key] for key in keys) for event in found]

    def finish(self, folder="logs0"):
        """Returns the size of each attempt."""
        self.lab.write("go", "")
        self.expect(0)
        wait_until(lambda: not self.lab.survivors())
        return [attempt["nodes"] for attempt in self.lab.result(folder)["history"]]
