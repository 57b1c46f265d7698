"""The parameter server's simulator can fail: it objects when any one safeguard is taken out."""

import json
import os
import re
import shlex
import subprocess

import pytest
from harness import BUILD, ROOT, setting

SOURCE = ROOT / "roles/ps"

# Each is a file, a piece of its text, and what takes that piece's place.
SAFEGUARDS = {
    "a reply waits for the backups": (
        "replication/primary.cpp",
        "held_.front().first <= last",
        "true",
    ),
    "a new primary takes what it lacks": (
        "replication/primary.cpp",
        "!leads_ && message.position ==",
        "false && message.position ==",
    ),
    "a copy is reported once it has caught up": (
        "replication/primary.cpp",
        "committed() < *joiner.counts_from ||",
        "",
    ),
    "an old primary is not heeded": (
        "replication/replica.cpp",
        "if (message.term != place_->term) return;",
        "",
    ),
    "a row that changes is put aside for a copy": (
        "table/shard.cpp",
        "frozen->preserve(undo.numbers[i], &undo.rows[i * packed_width(spec_)]);",
        "",
    ),
    "a team's step is completed everywhere": (
        "core/meetings.cpp",
        "if (is_behind && furthest.applied)",
        "if (false)",
    ),
    "a member arrives only once its pushes are held": (
        "client/requests.cpp",
        "!arrival.everywhere || is_teams_step",
        "!arrival.everywhere",
    ),
    "a repeat is not applied": (
        "core/server_core.cpp",
        "header.sequence <= trainer.done",
        "false",
    ),
    "a repeat gets the first answer": (
        "core/server_core.cpp",
        "sessions_.repeat_answer(trainer, header)",
        "false",
    ),
    "only the newest connection is heeded": (
        "core/server_core.cpp",
        "trainer->route != route",
        "false",
    ),
    "a late hello takes no connection back": (
        "core/sessions.cpp",
        "header.connection < trainer.connection",
        "false",
    ),
    "the journal comes before the replies": (
        "core/server_core.cpp",
        "std::ranges::find_if_not(out_, is_told)",
        "out_.end()",
    ),
    "a torn batch of the journal is dropped": (
        "core/journal.cpp",
        "if (size > record.size()) return;",
        "",
    ),
    "a held push is held once": ("core/sessions.cpp", "sequence > trainer.held_up_to", "true"),
    "a used push is not held again": (
        "core/sessions.cpp",
        "trainer.held_up_to = trainer.stepped;",
        "",
    ),
    "a client keeps its held pushes": (
        "core/client_core.cpp",
        "link.holds.push_back(answered.request);",
        "",
    ),
    "a finished trainer's pushes are not dropped": (
        "core/server_core.cpp",
        "if (!trainer.held.empty()) store_.count(0);",
        "",
    ),
    "no push overtakes a read": ("core/client_core.cpp", "link.reads_sent > 0", "false"),
    "a welcome on a closed connection is void": ("core/client_core.cpp", "link.must_dial ||", ""),
    "a repeated barrier gets its answer": (
        "core/meetings.cpp",
        "arrival.round <= state_.rounds.of(arrival.everywhere)",
        "false",
    ),
    "a trainer that has ended is excused": (
        "core/sessions.cpp",
        "return finish(trainer);",
        "return;",
    ),
    "a failed barrier is left everywhere": ("core/client_core.cpp", ") withdraw();", ") {}"),
    "a turn ends with its leader": ("core/meetings.cpp", "if (!state_.outcome) {", "if (false) {"),
    "a suspended server is not given up": (
        "core/client_core.cpp",
        "if (link.connected) return;",
        "",
    ),
    "a long wait names the trainer": ("core/client_core.cpp", "if (!result.empty())", "if (false)"),
    "a long wait names the server": ("core/client_core.cpp", "3 * kProbeInterval", "1h"),
    "a leader that lives is not named": ("core/meetings.cpp", "&& leader_is_silent", ""),
    "a synchronous job loses nothing": ("core/save_record.cpp", "synchronous_ &&", "false &&"),
    "no server comes back emptied": ("core/save_record.cpp", "!copy && lost > 0", "false"),
    "a loss is counted once": ("core/save_record.cpp", "store_.roll_back(copy.tally);", ""),
    "a restarted trainer loads nothing": ("client/turns.cpp", "tables_are_in_use(requests))", "0)"),
    "a later attempt's save stands": ("saves/save_folder.cpp", "if (by_later_attempt)", "if (0)"),
    "another job's save stands": ("saves/save_folder.cpp", "if (by_other_job)", "if (0)"),
    "other drafts are taken away": (
        "saves/save_folder.cpp",
        "other.ends_with(draft_name(save))",
        "true",
    ),
    "an overtaken save removes nothing": ("saves/save_folder.cpp", "  live_draft(save);", ""),
    "room is made first": ("saves/file_steps.cpp", "folder.remove_all_but(save, order.keep);", ""),
    "the newest save is kept": ("saves/save_folder.cpp", "goes(name)", "true"),
    "a sound save is kept over a damaged one": (
        "saves/fallback.cpp",
        "&& !generation.rejected",
        "",
    ),
    "a commit that was cut short is finished": (
        "client/turns.cpp",
        "give_quietly(FileStep::kCatchUp);",
        "",
    ),
    "an increment has every changed row": ("table/shard.cpp", "changes_.mark(number);", ""),
    "the saves under an increment are kept": ("saves/fallback.cpp", "!parent.empty() &&", "0 &&"),
    "rows reach the disk": ("saves/row_file.cpp", "file.sync();", ""),
    "the manifest reaches the disk": ("saves/save_folder.cpp", "manifest->sync();", ""),
    "blocks are checked": ("saves/row_file.cpp", "if (!holds) throw_damaged(path_);", ""),
    "extra is checked": ("saves/loading.cpp", "save.format > 1 &&", "false &&"),
}


def mutated(name):
    path, piece, replacement = SAFEGUARDS[name]
    text = (SOURCE / path).read_text()
    assert text.count(piece) == 1, f"{path} has changed; say here what takes out: {name}"
    return text.replace(piece, replacement)


def test_each_safeguard_can_be_found():
    assert all(map(mutated, SAFEGUARDS))


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", SAFEGUARDS)
def test_the_simulator_objects_without_it(tmp_path, name):
    if setting("PSRUN_SANITIZE") or setting("PSRUN_TESTS") != "ON":
        pytest.skip("needs a plain build with the tests")
    original = str(SOURCE / SAFEGUARDS[name][0])
    (mutant := tmp_path / "mutant.cpp").write_text(mutated(name))
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    (compiler, *flags), *_ = (shlex.split(c["command"]) for c in commands if c["file"] == original)
    flags = [flag for flag in flags if flag.startswith(("-I", "-D", "-std"))]
    objects = BUILD.glob("tests/ps_sim/CMakeFiles/ps_sim_test.dir/*.o")
    # The mutant comes before the library, so the linker leaves the original out.
    libraries = [BUILD / "roles/ps/libpsrun_ps.a", "-lgtest_main", "-lgtest", "-pthread"]
    program = tmp_path / "simulator"
    subprocess.run(
        [compiler, *flags, "-w", mutant, *objects, *libraries, "-o", program], check=True
    )

    # In rounds of about a second, since most are missed within a few seeds.
    scenarios = {
        "*Acknowledged*": 300,
        "*Synchronous*": 30,
        "*Team*": 300,
        "*Rival*": 60,
        "*Killed*:*Mirror*": 30,
    }
    for turn in range(int(os.environ.get("PSRUN_SAFEGUARD_ROUNDS", 100))):
        for scenario, count in scenarios.items():
            seeds = {
                "PSRUN_SIM_FIRST": str(turn * count),
                "PSRUN_SIM_SEEDS": str((turn + 1) * count),
            }
            command = [program, f"--gtest_filter={scenario}"]
            run = subprocess.run(command, env=seeds, capture_output=True, text=True, check=False)
            if objection := re.search(
                r'Which is: "(.+)"|what\(\): (.+)|exception with description (.+)',
                run.stdout + run.stderr,
            ):
                print(f"{name}: round {turn}: {objection[objection.lastindex]}")
                return
    pytest.fail("the simulator has no objection")
