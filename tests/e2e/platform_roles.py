"""Programs that the tests of every platform run as roles."""

import json

from harness import read, wait_until

# Leaves its arguments, folder and variables in $SEEN. Servers stay until trainers are done anyway.
REPORTER = """
    import json, os, sys
    seen = {"args": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ)}
    with open(os.path.join(os.environ["SEEN"], os.environ["PSRUN_NAME"] + ".json"), "w") as file:
        json.dump(seen, file)
"""

# Notes in $SEEN/events when it is up and when it has saved. A trainer is slow to save, so that a
# server that was told to stop at the same time would come first.
SAVER = """
    #!/bin/sh
    save() {
        [ "$PSRUN_ROLE" = trainer ] && sleep 0.3
        echo "saved $PSRUN_ROLE" >> "$SEEN/events"
        exit 0
    }
    trap save TERM
    echo "up $PSRUN_NAME" >> "$SEEN/events"
    while :; do sleep 1 & wait $!; done
"""

FAILER = """
    #!/bin/sh
    [ "$PSRUN_NAME" = trainer.1 ] || exec sleep 600
    echo "ValueError: bad row" >&2
    exit 7
"""


def install(lab):
    lab.env["SEEN"] = str(lab.dir)
    lab.write("reporter.py", REPORTER)
    lab.write("saver", SAVER)
    lab.write("failer", FAILER)


def seen(lab, name):
    return json.loads((lab.dir / f"{name}.json").read_text())


def layout(lab):
    """The address of each process that has reported."""
    names = [path.stem for path in lab.dir.glob("*.[0-9]*.json")]
    return {name: seen(lab, name)["env"]["PSRUN_ENDPOINT"].split(":")[0] for name in names}


def planned_hosts(run, role="trainer"):
    """The host of each process of the role, in a dry run."""
    processes = json.loads(run.expect(0).out)["processes"]
    return [process["host"] for process in processes if process["role"] == role]


def one_of_each_on(hosts):
    roles = ("pserver", "trainer")
    return {f"{role}.{i}": host.address for role in roles for i, host in enumerate(hosts)}


def await_savers(lab, count):
    wait_until(lambda: read(lab.dir / "events").count("up ") == count, f"{count} roles")


def assert_saved_in_order(lab, each):
    saved = [line for line in read(lab.dir / "events").splitlines() if line.startswith("saved")]
    assert saved == ["saved trainer"] * each + ["saved pserver"] * each


def as_pid_1(host):
    return [*host.via, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
