"""ps.open, incremental saves, warm starts, drop and 16-bit rows, from Python."""

import os
import shutil
import signal

import pytest
from harness import ROOT, pid_of
from tables import CHAIN, PYTHON, role, start


def test_a_reader_follows_incremental_saves_while_they_go_on(lab):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        client = ps.Client()
        table = client.table("t", 2, optimizer=SUBTRACT, dtype="float16")
        table.push(range(-50_000, 50_000), ones(100_000))
        client.save("state", b"1")
        saved = ps.open("state")
        rows = saved["t"]
        assert list(saved) == ["t"] and "other" not in saved and not saved.refresh()
        def follow():
            while (step := int(saved.extra)) < 80:
                assert rows.lookup([-1, 7, 2**62])[:, 0].tolist() == [-step, -1, 0]
                saved.refresh()
        following = ThreadPoolExecutor().submit(follow)
        for step in range(2, 81):
            table.push([-1], ones(1))
            client.save("state", b"%d" % step, incremental=True)
        following.result()
        ids, weights = ps.read("state")["t"]
        assert len(ids) == 100_000 and (rows.lookup(ids) == weights).all()
        pytest.raises(ps.Error, ps.open, "nothing").match("holds no save")
    """
    start(lab, code).expect(0)


@pytest.mark.parametrize("sample", ["format-1", "format-2"])
def test_a_stored_save_opens_without_a_job(lab, sample):
    shutil.copytree(ROOT / "tests/fixtures/ps" / sample, lab.dir / "state")
    code = """
        saved = ps.open("state")
        assert sorted(saved) == ["items", "users"] and saved.extra == b"step 3"
        assert saved["users"].lookup([2**40, 5, -1]).tolist() == [[-2], [0], [-1]]
    """
    lab.spawn(*role(lab, code), env=PYTHON).expect(0)


@pytest.mark.parametrize("servers", [1, 2, 3])
def test_a_stored_chain_of_incremental_saves_loads(lab, servers):
    shutil.copytree(ROOT / "tests/fixtures/ps/format-2-chain", lab.dir / "state")
    start(lab, CHAIN, servers=servers).expect(0)


def test_a_warm_start_and_a_drop_outlive_a_server(lab):
    code = """
        client = ps.Client()
        tables = [client.table(name, 2, optimizer=SUBTRACT) for name in ("again", "gone", "kept")]
        for table in tables:
            table.push([1], ones(1))
        client.save("state")
        tables[1].drop()
        pytest.raises(ps.Error, client.load, "state").match("strict")
        client.load("state", strict=False)
        tables[0].drop()
        again = client.table("again", 3)
        pytest.raises(ps.Error, len, tables[0]).match("dropped")
        print("dropped", flush=True)
        until("go")
        assert (len(again), len(tables[2])) == (0, 1)
    """
    run = start(lab, code, "--restart=process", "--max_restart=1", servers=1)
    run.wait_for("] dropped")
    os.kill(pid_of(lab, "pserver.0"), signal.SIGKILL)
    run.wait_for("is back with 1 rows")
    lab.write("go", "")
    run.expect(0)
