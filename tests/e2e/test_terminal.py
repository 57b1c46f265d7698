"""psrun under an interactive shell, in a real terminal."""

import pytest
from harness import state, wait_until
from terminal import Terminal

SAVES = """
    #!/bin/sh
    trap 'echo saving; until [ -e go ]; do sleep 0.01; done; echo saved; exit' TERM
    echo up $$; while :; do sleep 0.05; done 2> /dev/null
    """


def test_one_ctrl_c_lets_roles_save(lab):
    lab.write("role", SAVES)
    with Terminal(lab) as terminal:
        terminal.type("psrun ./role; echo status=$?")
        terminal.wait_for("] up", 4)
        terminal.press("C-c")
        terminal.wait_for("] saving", 2)
        lab.write("go", "")
        terminal.wait_for("status=130")
        assert terminal.screen().count("] saved") == 4


@pytest.mark.parametrize("flags", ["", "--local_nodes 2"])
def test_a_second_ctrl_c_kills_at_once(lab, flags):
    lab.write("role", SAVES)
    with Terminal(lab) as terminal:
        terminal.type(f"psrun {flags} --grace inf ./role; echo status=$?")
        terminal.wait_for("] up", 4)
        terminal.press("C-c")
        terminal.wait_for("] saving", 2)
        # Two within 30 ms count as one, so a very quick second may need a third.
        wait_until(lambda: terminal.press("C-c") or "status=130" in terminal.screen())
    assert {process["signal"] for process in lab.result()["processes"]} == {9}


def test_ctrl_z_suspends_the_roles_too(lab):
    with Terminal(lab) as terminal:
        terminal.type("psrun --stall_timeout 100 sh -c 'echo up $$; exec sleep 600'")
        terminal.wait_for("] up", 4)
        pid = lab.log("workerlog.0").split()[1]
        terminal.press("C-z")
        terminal.wait_for("Stopped")
        wait_until(lambda: state(pid) == "T")
        terminal.type("fg; echo status=$?")
        wait_until(lambda: state(pid) == "S")
        terminal.press("C-c")
        terminal.wait_for("status=130")
        assert "warning" not in terminal.screen()


def test_closing_the_terminal_ends_the_job(lab):
    with Terminal(lab) as terminal:
        terminal.type("psrun sh -c 'echo up; exec sleep 600'")
        terminal.wait_for("] up", 4)
    assert lab.result()["exit_code"] == 129


@pytest.mark.parametrize("width", [24, 120])
def test_one_live_line_shows_progress_and_then_goes(lab, width):
    lab.write(
        "role",
        """
        #!/bin/sh
        psctl notify progress 1 4; until [ -e half ]; do sleep 0.01; done
        echo more; psctl notify progress 2 4; until [ -e go ]; do sleep 0.01; done
        """,
    )
    with Terminal(lab, width) as terminal:
        terminal.type("psrun --server_num 0 --print_config no ./role; echo status=$?")
        terminal.wait_for("psrun: running 25% [#")
        lab.write("half", "")
        terminal.wait_for("psrun: running 50% [#")
        wait_until(lambda: terminal.screen().splitlines()[-1].startswith("psrun: running 50%"))
        assert "25%" not in terminal.screen()
        lab.write("go", "")
        terminal.wait_for("status=0")
        assert "%" not in terminal.screen() and terminal.screen().count("] more") == 2


@pytest.mark.parametrize(("variable", "coloured"), [("", True), ("NO_COLOR=1", False)])
def test_colour_follows_no_color(lab, variable, coloured):
    with Terminal(lab) as terminal:
        terminal.type(f"{variable} psrun sh -c 'echo hi; exit 1'; echo status=$?")
        terminal.wait_for("status=1")
        assert ("\x1b[" in terminal.screen("-e")) == coloured
