"""Large messages within a host go through shared memory, or through the socket if there is none."""

from tables import start

# More than the memory holds, and in sync mode all of it stays there until the barrier.
WORK = """
    client = ps.Client(mode="sync")
    table, ids = client.table("t", 64, optimizer=SUBTRACT), np.arange(100_000)
    gradients = np.random.default_rng(0).random((len(ids), 64), np.float32)
    for step in (1, 2):
        table.push(ids, gradients)
        client.barrier()
        assert (table.pull(ids) == -step * gradients).all()
    def shared_bytes():
        return int(open("/proc/self/status").read().split("RssShmem:")[1].split()[0]) * 1024
"""


def test_it_is_used_and_overflows_into_the_socket(lab):
    start(lab, WORK + "    assert shared_bytes() > 10**7").expect(0)


def test_a_limit_on_file_sizes_does_without_it(lab):
    limit = """
    import resource
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
    """
    start(lab, limit + WORK + "    assert shared_bytes() < 10**5").expect(0)


def test_a_trainer_whose_process_id_means_nothing_to_the_server_does_without_it(lab, network):
    hide = """
    if os.getpid() != 1:
        os.execvp("unshare", ["unshare", "--pid", "--fork", sys.executable, *sys.argv])
    """
    start(lab, hide + WORK + "    assert shared_bytes() < 10**5").expect(0)


def test_a_server_lets_go_of_the_memory_of_clients_that_have_ended(lab):
    code = """
        import subprocess
        table = ps.Client().table("t", 2)
        for _ in range(4):
            subprocess.run([sys.executable, "-c", "from psrun import ps; ps.Client()"], check=True)
        for sibling in open("/proc/{0}/task/{0}/children".format(os.getppid())).read().split():
            if "psrun-server" in os.readlink(f"/proc/{sibling}/exe"):
                print("mapped", open(f"/proc/{sibling}/maps").read().count("memfd:psrun"))
    """
    assert "mapped 2" in start(lab, code, servers=1).expect(0).out
