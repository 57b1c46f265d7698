import pytest

pytest.register_assert_rewrite("harness")

from harness import Lab  # noqa: E402


@pytest.fixture
def lab(tmp_path):
    """Every test that uses it also checks that nothing is left running."""
    lab = Lab(tmp_path)
    yield lab
    left = lab.close()
    assert not left, f"left running: {left}"
