import signal

import pytest

pytest.register_assert_rewrite(
    "frameworks", "harness", "hosts", "installed", "network", "platform_roles", "training"
)

from frameworks import cluster  # noqa: E402, F401
from harness import Lab  # noqa: E402
from network import Network  # noqa: E402
from python_callers import package_from_the_build  # noqa: E402, F401
from ssh_site import site  # noqa: E402, F401

TIERS = ("frameworks", "slow")


def pytest_addoption(parser):
    for tier in TIERS:
        parser.addoption(f"--{tier}", action="store_true", help=f"also run tests marked {tier}")


def pytest_configure():
    # Under nohup or `&`, psrun would inherit these as ignored. A handler is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_runtest_setup(item):
    for tier in TIERS:
        if item.get_closest_marker(tier) and not item.config.getoption(tier):
            pytest.skip(f"runs with scripts/test --{tier}")


@pytest.fixture
def lab(tmp_path):
    """Every test that uses it also checks that nothing is left running."""
    lab = Lab(tmp_path)
    yield lab
    left = lab.close()
    assert not left, f"left running: {left}"


@pytest.fixture
def network(tmp_path):
    network = Network(tmp_path)
    yield network
    network.close()
