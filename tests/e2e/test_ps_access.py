"""Which processes train, which only read, and which are kept out of the built-in servers."""

import pytest
from harness import client_python, setting
from hosts import NODES
from tables import PYTHON, role, start
from training import TRAIN


def test_threads_share_the_client_even_if_they_open_it_at_once(lab):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def work(_):
            table = ps.Client().table("t", 2, optimizer=SUBTRACT)
            for _ in range(100):
                table.push(range(50), ones(50))
            return table
        tables = list(ThreadPoolExecutor(4).map(work, range(4)))
        assert (tables[0].pull(range(50)) == -400).all()
    """
    start(lab, code).expect(0)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_trainers_children_read_and_leave_it_alone(lab, method):
    if method == "fork" and "thread" in setting("PSRUN_SANITIZE"):
        pytest.skip("ThreadSanitizer allows no thread after a fork with threads")
    code = f"""
        import multiprocessing
        client = ps.Client(mode="sync")
        table = client.table("t", 2, optimizer=SUBTRACT)
        def child(given):
            pytest.raises(ps.Error, table.push, [1], ones(1)).match("only read")
            return given.pull([1]).tolist()
        if __name__ == "__main__":
            for step in (1, 2):
                table.push([1], ones(1))
                assert client.barrier([1]) == [2]
                with multiprocessing.get_context({method!r}).Pool(1) as pool:
                    assert pool.map(child, [table]) == [[[-2 * step] * 2]]
                if os.fork() == 0:
                    sys.exit()
                assert os.wait()[1] == 0
    """
    start(lab, code, trainers=2).expect(0)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_of_multiprocessing_only_reads_even_if_it_comes_first(lab, method):
    code = f"""
        import multiprocessing
        def table(): return ps.Client().table("t", 2)
        def child():
            pytest.raises(ps.Error, table().push, [1], ones(1)).match("only read")
        if __name__ == "__main__":
            process = multiprocessing.get_context({method!r}).Process(target=child)
            process.start(), process.join()
            table().push([1], ones(1))
            sys.exit(process.exitcode)
        table()
    """
    start(lab, code).expect(0)


def test_the_first_process_behind_a_wrapper_trains_while_it_lives(lab):
    code = """
        import subprocess
        table = ps.Client().table("t", 2, optimizer=SUBTRACT)
        if sys.argv[1] == "beside":
            pytest.raises(ps.Error, table.push, [1], ones(1)).match("only read")
        else:
            subprocess.run([sys.executable, __file__, "beside"], check=True)
            table.push([1], ones(1))
            assert table.pull([1])[0, 0] == -int(sys.argv[1])
    """
    script = '"$@" 1 && "$@" 2'
    flags = ("--builtin_servers", "--worker_num=1")
    lab.psrun(*flags, "sh", "-c", script, "sh", *role(lab, code), env=PYTHON).expect(0)


def test_an_evaluator_only_reads(lab):
    code = """
        table = ps.Client().table("t", 2, optimizer=SUBTRACT)
        if me.role == "trainer":
            table.push([1], ones(1))
            until("go")
            assert ps.Client().barrier([1]) == [1]
        else:
            while not len(table): time.sleep(0.01)
            pytest.raises(ps.Error, table.push, [1], ones(1)).match("only read")
            open("go", "w")
    """
    _, script = role(lab, code)
    roles = "{trainer: {count: 1}, evaluator: {wait: true}}"
    job = f"builtin_servers: true\ncommand: [{client_python(lab)}, {script}]\nroles: {roles}\n"
    lab.psrun("--config", lab.write("job.yaml", job), env=PYTHON).expect(0)


@NODES
def test_a_process_without_the_key_or_the_private_folder_is_kept_out(lab, nodes):
    code = """
        import subprocess
        table = ps.Client().table("t", 2)
        stranger = [sys.executable, "-c", "from psrun import ps; ps.Client()"]
        del os.environ["PSRUN_HEALTH"]
        os.environ["PSRUN_ROLE"] = "reader"
        subprocess.run(stranger, check=True)
        del os.environ["PSRUN_SERVER_KEY_FILE"]
        assert b"another PSRUN_SERVER_KEY" in subprocess.run(stranger, capture_output=True).stderr
        assert len(table) == 0
    """
    start(lab, code, *nodes, trainers=2).expect(0)


def test_on_the_servers_own_node_no_key_is_needed(lab):
    code = """
        del os.environ["PSRUN_SERVER_KEY_FILE"]
        assert len(ps.Client().table("t", 2)) == 0
    """
    start(lab, code).expect(0)


def test_a_server_that_cannot_read_its_key_does_not_serve_without_one(lab):
    hiding = ("env", "PSRUN_SERVER_KEY_FILE=/not/mounted", TRAIN, "--epochs", 1)
    assert "cannot read the servers' key in /not/mounted" in lab.psrun(*hiding).expect(1).err
    lab.psrun("--env=PSRUN_SERVER_KEY=", *hiding).expect(0)
