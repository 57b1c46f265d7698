"""psrun.ps on the built-in servers."""

import os
import re
import shutil
import signal

import pytest
from harness import ROOT, status, wait_until
from hosts import ElasticJob, Job
from tables import PYTHON, SAMPLE, role, start


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_pushes_add_up_and_any_64_bit_id_will_do(lab, mode):
    code = f"""
        client = ps.Client(mode={mode!r})
        table = client.table("t", width=2, optimizer=SUBTRACT)
        table.push([0, -1, 2**63, 0], [[1, 2], [3, 4], [5, 6], [10, 20]])
        assert client.barrier([1, me.index]) == [3, 3]
        rows = table.pull(np.array([2**64 - 1, 7, 0, 2**63], np.uint64))
        assert rows.dtype == np.float32
        assert rows.tolist() == [[-9, -12], [0, 0], [-33, -66], [-15, -18]]
        assert table.pull(np.array([5, -1, 5, -1], np.int8)[1::2]).tolist() == [[-9, -12]] * 2
        assert table.pull([]).shape == (0, 2) and len(table) == 3
        ids, rows = table.export()
        assert ids.tolist() == [-2**63, -1, 0] and rows[:, 0].tolist() == [-15, -9, -33]
        assert [part.shape for part in client.table("empty", 5).export()] == [(0,), (0, 5)]
    """
    start(lab, code, trainers=3).expect(0)


def test_each_setting_reaches_the_servers(lab):
    code = """
        client = ps.Client()
        def after(*gradients, **settings):
            table = client.table(repr(settings), 1, **settings)
            for gradient in gradients:
                table.push([7], [[gradient]])
            return pytest.approx(table.pull([7]).item(), abs=1e-6)
        assert after(3, -4, optimizer=ps.SGD(0.5, weight_decay=0.1)) == 0.575
        assert after(3, -4, optimizer=ps.Adagrad(0.5, eps=1)) == -0.375 + 2 / 6
        assert after(3, -4, optimizer=ps.RowWiseAdagrad(0.5, eps=2)) == -0.3 + 2 / 7
        assert after(3, optimizer=ps.FTRL(0.5, l1=0.25, l2=2, beta=1)) == -0.275
        adam = ps.Adam(0.5, betas=(0.5, 0.75), eps=1)
        assert after(3, -4, optimizer=adam) == -0.375 + 2.5 / 3 / (13**0.5 + 1)
        assert after(1, 2, 4, optimizer=SUBTRACT, admit_after=2) == -6
        firsts = [after(0, init_range=0.5, seed=seed).expected for seed in (0, 1)]
        assert firsts[0] != firsts[1] and 0 < abs(firsts[0]) <= 0.5

        few, young = client.table("few", 2, max_rows=10), client.table("young", 2, max_age=2)
        for first in range(0, 500, 100):
            for table in (few, young):
                table.push(range(first, first + 100), ones(100))
        assert (len(few), len(young)) == (10, 200)
        tuned = client.table("tuned", 2, optimizer=SUBTRACT)
        tuned.set_lr(0.25)
        client.save("state")
        tuned.set_lr(0.5)
        client.load("state")
        pytest.raises(ps.Error, tuned.set_lr, -1).match("learning_rate")
        tuned.push(range(9), ones(9))
        assert (tuned.pull(range(9)) == -0.25).all()
        young.assign([1], [[0.5, 0.25]])
        assert young.pull([1]).tolist() == [[0.5, 0.25]]
    """
    start(lab, code).expect(0)


def test_mistakes_raise_and_change_nothing(lab):
    code = """
        client = ps.Client()
        table = client.table("t", 2, optimizer=SUBTRACT)
        ids = np.arange(9)
        for error, words, call in [
            (ValueError, r"shape \\(9, 2\\)", lambda: table.push(ids, ones(2, 9))),
            (ValueError, "one dimension", lambda: table.pull(ids.reshape(3, 3))),
            (ValueError, "64 bits", lambda: table.pull([2**64])),
            (TypeError, "integers", lambda: table.push(ids * 1.0, ones(9))),
            (TypeError, "integer", lambda: table.pull([1.5])),
            (TypeError, "integers", lambda: table.pull(["1"])),
            (TypeError, "integers", lambda: table.pull(ids > 3)),
            (TypeError, "floats", lambda: table.push(ids, ones(9).astype(int))),
            (ValueError, "finite", lambda: table.push(ids, [*ones(8), [0, np.nan]])),
            (ValueError, "finite", lambda: table.push(ids, np.full((9, 2), 1e300))),
            (ps.Error, "infinite", lambda: table.push([1, 2, 2], np.full((3, 2), 3e38))),
            (ValueError, "width", lambda: client.table("u", -1)),
            (ValueError, "max_rows", lambda: client.table("u", 1, max_rows=0)),
            (ValueError, "null", lambda: client.table("t\\0", 2)),
            (TypeError, "optimizers", lambda: client.table("u", 1, optimizer="adam")),
            (ps.Error, "learning_rate", lambda: client.table("u", 1, optimizer=ps.SGD(-1))),
            (ps.Error, "other settings", lambda: client.table("t", 3)),
            (ps.Error, "open in async mode", lambda: ps.Client(mode="sync")),
            (ps.Error, "holds no save", lambda: client.load("nothing")),
            (ps.Error, "holds no save", lambda: ps.read("nothing")),
        ]:
            pytest.raises(error, call).match(words)
        assert len(table) == 0 and ps.Client() is client
        client.finish()
        pytest.raises(ps.Error, table.pull, ids).match("has finished")
        assert len(ps.Client(mode="sync").table("t", 2, optimizer=SUBTRACT)) == 0
    """
    start(lab, code).expect(0)


def test_without_builtin_servers_the_remedy_is_given(lab):
    words = role(lab, "ps.Client()")
    for run in (lab.spawn(*words, env=PYTHON), lab.psrun(*words, env=PYTHON)):
        assert "start trainers with: psrun --builtin_servers" in run.expect(1).err


def test_a_wait_frees_the_gil_and_can_be_interrupted(lab):
    code = """
        client = ps.Client()
        if me.index == 1:
            until("go")
            sys.exit()
        def interrupt(main=threading.get_ident()):
            while "in result>" not in str(traceback.extract_stack(sys._current_frames()[main])):
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        pytest.raises(KeyboardInterrupt, client.barrier)
        open("go", "w")
        assert client.barrier([5]) == [5]
    """
    start(lab, code, trainers=2).expect(0)


@pytest.mark.parametrize("by_scheduler", [False, True])
def test_a_signal_handler_saves_in_the_middle_of_training(lab, by_scheduler):
    code = """
        client = ps.Client()
        table = client.table("t", 2, optimizer=SUBTRACT)
        def save(*_):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            client.save("state")
            sys.exit()
        signal.signal(signal.SIGTERM, save)
        table.push(range(500), ones(500))
        print("up")
        while True:
            table.push(range(500), ones(500))
    """
    env = {"SLURM_JOB_ID": "1"} if by_scheduler else {}
    run = start(lab, code, "--platform=none", "--grace=inf", trainers=2, env=env)
    run.wait_for("] up", 2)
    for server in status(lab)["processes"][: 2 * by_scheduler]:
        os.kill(server["pid"], signal.SIGTERM)
    run.send(signal.SIGTERM)
    run.expect(143)
    check = 'ids, rows = ps.read("state")["t"]; assert len(ids) == 500 and np.ptp(rows) == 0'
    lab.spawn(*role(lab, check), env=PYTHON).expect(0)


def test_a_killed_server_is_named_and_the_job_resumes_from_its_save(lab):
    code = """
        client = ps.Client(mode="sync")
        table = client.table("t", 2, optimizer=SUBTRACT)
        done = int(client.load("state", missing_ok=True) or 0)
        print("from", done)
        while me.restart_count == 0 or done % 10:
            assert (table.pull(range(5000)) == -2 * done).all()
            table.push(range(5000), ones(5000))
            client.barrier()
            done += 1
            client.save("state", extra=b"%d" % done)
    """
    run = start(lab, code, "--max_restart=1", trainers=2)
    wait_until((lab.dir / "state").exists)
    os.kill(status(lab)["processes"][1]["pid"], signal.SIGKILL)
    assert run.expect(0).out.count("] from 0") == 2
    assert lab.result()["history"][0]["cause"]["process"] == "pserver.1"


def test_psrun_warns_when_a_later_attempt_finds_no_save(lab):
    code = """
        assert ps.Client().load("state", missing_ok=True) is None
        sys.exit(me.restart_count == 0)
    """
    said = f"trainer.0 has nothing to resume from, since no server finds a save in {lab.dir}/state"
    assert start(lab, code, "--max_restart=1").expect(0).err.count(said) == 1


def test_a_load_and_a_read_fall_back_with_a_warning(lab):
    code = """
        from pathlib import Path
        client = ps.Client()
        table = client.table("t", 2, optimizer=SUBTRACT)
        for extra in (b"first", b"second"):
            table.push(range(9), ones(9))
            client.save("state", extra)
        older, newer = sorted(Path("state").iterdir())
        (newer / "1.rows").write_bytes((newer / "0.rows").read_bytes())
        assert client.load("state") == b"first" and (table.pull(range(9)) == -1).all()
        with pytest.warns(UserWarning, match="1.rows is damaged"):
            assert (ps.read("state")["t"][1] == -1).all()
        for generation in (older, newer):
            (generation / "tables.manifest").unlink()
        assert client.load("state", missing_ok=True) is None
    """
    said = start(lab, code).expect(0).err
    assert re.search(
        "warning: trainer.0 falls back to an earlier save, since .*1.rows is dam", said
    )
    assert "warning: trainer.0 finds row files without a manifest" in said


def test_a_job_may_not_save_over_anothers_but_a_fresh_run_may(lab):
    code = """
        client = ps.Client()
        client.save("state", b"ours")
        print("up")
        until("go")
        pytest.raises(ps.Error, client.save, "state/").match("another job has saved there")
        assert client.load("state") == b"theirs"
        client.save("state")
    """
    run = start(lab, code, "--job_id=same").wait_for("] up")
    start(lab, 'ps.Client().save("state", b"theirs")', "--job_id=same", "--log_dir=b").expect(0)
    lab.write("go", "")
    run.expect(0)


def test_a_read_succeeds_while_saves_go_on(lab):
    code = """
        client = ps.Client()
        table = client.table("t", 2, optimizer=SUBTRACT)
        def step():
            table.push(range(20_000), ones(20_000))
            client.save("state")
        step()
        def read():
            for _ in range(100):
                ids, rows = ps.read("state")["t"]
                assert len(ids) == 20_000 and np.ptp(rows) == 0
        from concurrent.futures import ThreadPoolExecutor
        reading = ThreadPoolExecutor().submit(read)
        while not reading.done():
            step()
        reading.result()
    """
    start(lab, code, servers=3).expect(0)


def test_a_full_disk_fails_the_save_and_keeps_the_last_one(lab, network):
    code = """
        client = ps.Client()
        table = client.table("t", 2, optimizer=SUBTRACT)
        table.push([1], ones(1))
        client.save("disk", extra=b"first")
        files = os.listdir("disk")
        table.push(range(10**5), ones(10**5))
        pytest.raises(ps.Error, client.save, "disk").match("No space left")
        assert os.listdir("disk") == files and len(table) == 10**5
        assert client.load("disk") == b"first" and len(table) == 1
    """
    host = network.add("host")
    (lab.dir / "disk").mkdir()
    host.run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", lab.dir / "disk")
    via = [*host.via, "env", "--chdir", lab.dir]
    start(lab, code, via=via).expect(0)


def test_hosts_with_disks_of_their_own_resume_but_cannot_deal_the_rows_anew(lab, network):
    code = """
        client = ps.Client()
        table = client.table("t", 2, optimizer=SUBTRACT)
        print("had", client.load("disk/state", missing_ok=True), table.pull(range(99)).sum())
        client.barrier()
        table.push(range(99), ones(99))
        client.save("disk/state", extra=b"more")
    """
    hosts = [network.add(name) for name in "ab"]
    (lab.dir / "disk").mkdir()
    for host in hosts:
        host.run("mount", "-t", "tmpfs", "tmpfs", lab.dir / "disk")
    options = {"env": {**PYTHON, "PSRUN_SECRET": "s"}, "via": ["env", "--chdir", lab.dir]}
    for had in ("had None 0.0", "had b'more' -396.0"):
        job = Job(lab, hosts, "--builtin_servers").start_all(*role(lab, code), **options)
        assert all(had in node.expect(0).out for node in job.nodes.values())
    job = Job(lab, hosts, "--builtin_servers", "--server_num=3")
    verdict = job.start_all(*role(lab, code), **options).expect_one_verdict(1)
    assert "use a folder that all hosts share" in verdict


def test_an_elastic_job_learns_at_its_first_save_that_the_folder_is_not_shared(lab, network):
    code = """
        ps.Client().table("t", 2, optimizer=SUBTRACT).push(range(99), ones(99))
        ps.Client().save("disk/state")
    """
    hosts = [network.add(name) for name in "ab"]
    (lab.dir / "disk").mkdir()
    for host in hosts:
        host.run("mount", "-t", "tmpfs", "tmpfs", lab.dir / "disk")
    job = ElasticJob(lab, hosts, "2:2", "--builtin_servers", "--servers_per_node=1")
    job.start_all(*role(lab, code), env=PYTHON, via=["env", "--chdir", lab.dir])
    assert "lies in parts on several hosts" in job.expect_one_verdict(1)
    for host in hosts:
        host.run("cp", "-r", lab.dir / "disk/state", lab.dir)
    start(lab, 'assert len(ps.read("state")["t"][0]) == 99').expect(0)


def test_status_shows_what_the_servers_hold_once_they_are_idle(lab):
    code = """
        client = ps.Client()
        client.table("t", 16, optimizer=SUBTRACT).push(range(10_000), ones(10_000, 16))
        client.save("state")
        print("up")
        until("go")
    """
    run = start(lab, code).wait_for("] up")

    def total(name):
        return sum(each.get("tables", {}).get(name, 0) for each in status(lab)["processes"])

    wait_until(lambda: total("rows") == 10_000)
    assert 64 < total("bytes") / 10_000 < 64 + 32 and total("requests") >= 6
    lab.write("go", "")
    run.expect(0)


def test_train_runs_on_the_builtin_servers(lab):
    assert "test auc=" in lab.psrun("--builtin_servers", "train").expect(0).out


@pytest.mark.parametrize("servers", [1, 2, 3])
@pytest.mark.parametrize(
    ("sample", "copies"), [("format-1", "1"), ("format-1-long-extra", "3000"), ("format-2", "1")]
)
def test_a_stored_save_loads(lab, sample, copies, servers):
    shutil.copytree(ROOT / "tests/fixtures/ps" / sample, lab.dir / "state")
    start(lab, SAMPLE, servers=servers, env={"COPIES": copies}).expect(0)
