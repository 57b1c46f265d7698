// outputs/ holds what PyTorch 2.10 and Open MPI 4.1 printed in real failures, with shorter paths.

#include "orchestrator/blame/last_words.hpp"
#include "orchestrator/blame/stuck.hpp"

#include <gtest/gtest.h>

#include <csignal>

#include "base/files.hpp"
#include "report/report.hpp"

namespace psrun {
namespace {

constexpr ExitStatus kFailed{.code = 1};
constexpr std::string_view kTraceback =
    "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\n    g()\n";

std::string remedy_for(const Strings& tail) {
  return remedy_of({.reason = reason::Failed{}, .tail = tail});
}

std::string recorded(const std::string& name) {
  const std::string path = cat(PSRUN_SOURCE_DIR, "/tests/unit/frameworks/outputs/", name, ".txt");
  return read_user_text(path, "recording", 1 << 20);
}

std::string repeated(const std::string& line, int times) { return join(Strings(times, line), ""); }

bool victim(const std::string& output, ExitStatus exit = kFailed) {
  return loss_in(exit, tail_of(output)) != Words::kNone;
}

TEST(Blame, TellsRealVictimsFromRealCulprits) {
  EXPECT_TRUE(victim(recorded("gloo_victim")));
  EXPECT_TRUE(victim(recorded("rpc_victim_torn")));
  EXPECT_TRUE(victim(recorded("rpc_victim_aborted"), {.signal = SIGABRT}));
  for (const char* name : {"gloo_culprit", "rpc_culprit"}) {
    EXPECT_FALSE(victim(recorded(name))) << name;
    EXPECT_EQ(error_line(tail_of(recorded(name))), "ValueError: bad record in my shard");
  }
}

TEST(Blame, ALogRecordAnywhereInATracebackChangesNothing) {
  const std::string record = "[W105 07:22:50.171735865 tensorpipe_agent.cpp:723] eof (shm)\n";
  const std::string traceback = cat(kTraceback, "RuntimeError: bad shape\n");
  for (std::size_t at = traceback.find('\n') + 1; at < traceback.size(); ++at) {
    for (const char* rank : {"", "[rank1]:"}) {
      const std::string torn = cat(traceback.substr(0, at), rank, record, traceback.substr(at));
      EXPECT_EQ(tail_of(torn), tail_of(traceback)) << torn;
    }
  }
}

TEST(Blame, TheExceptionIsBelievedOverWhatSurroundsIt) {
  const std::string lost = "ConnectionResetError: Connection reset by peer\n";
  const std::string own = cat(kTraceback, "RuntimeError: bad shape\n");
  EXPECT_FALSE(victim(lost + own + "closing: connection closed\n"));
  EXPECT_FALSE(victim(cat(own, "Exception ignored in: <function close>\n", kTraceback, lost)));
  EXPECT_TRUE(victim(cat(kTraceback, "INFO: another thread\n", lost, "saved\nbye\nbye\nbye\n")));
  EXPECT_TRUE(victim(cat(kTraceback, "torch.distributed.DistBackendError: NCCL error\n",
                         "ncclRemoteError: A call failed\n", repeated("frame #1: f()\n", 60))));
  EXPECT_TRUE(victim(own + repeated("step\n", 50) + "recv: connection reset\n"));
}

TEST(Blame, AFatalLogRecordIsReadFromItsStart) {
  const std::string fatal = "F1231 11:20:44.382902 31109 client.h:80] Barrier timed out\n";
  const std::string output = cat(repeated("step\n", 30), fatal, repeated("detail\n", 12));
  EXPECT_TRUE(tail_of(output).front().starts_with("F1231"));
  EXPECT_TRUE(victim(output));
}

TEST(Blame, ASignalIsNoEchoUnlessTheOutputLedToIt) {
  EXPECT_TRUE(victim("", {.signal = SIGPIPE}));
  EXPECT_FALSE(victim("connection reset\n", {.signal = SIGKILL}));
  EXPECT_TRUE(victim(recorded("rpc_victim_aborted"), {.signal = SIGSEGV}));
  const std::string dump = "Fatal Python error: Aborted\n" + repeated("  File \"a.py\"\n", 200);
  EXPECT_TRUE(victim("  what():  Connection closed by peer\n" + dump, {.signal = SIGABRT}));
  EXPECT_FALSE(victim("thereof\n"));
}

TEST(Blame, TheTailKeepsTheTracebackBeforeAnAbort) {
  const Strings tail = tail_of(recorded("rpc_victim_aborted"));
  EXPECT_EQ(tail.front(), "Traceback (most recent call last):");
  EXPECT_TRUE(error_line(tail).starts_with("RuntimeError: EPIPE"));
}

TEST(Blame, OfALongDumpTheTailKeepsTheThreadThatCrashed) {
  const auto thread = [](std::string_view title, std::string_view innermost) {
    return cat(title, " (most recent call first):\n  ", innermost, "\n", repeated("  outer\n", 30));
  };
  const std::string start = cat("Fatal Python error: Aborted\n", thread("Thread 0x1", "idle"));
  const std::string main_thread = thread("Thread 0x3", "main");
  EXPECT_EQ(tail_of(cat(start, thread("Current thread 0x2", "copy"), main_thread)).at(2), "  copy");
  EXPECT_EQ(tail_of(cat(start, main_thread)).at(2), "  main");
}

TEST(Blame, TheTailKeepsAChainOfTracebacksAndTheEndOfAHugeOne) {
  const Strings chain = tail_of(
      cat("step\n", kTraceback, "KeyError: 1\n\nDuring handling of the above exception, another ",
          "exception occurred:\n\n", kTraceback, repeated("  frame\n", 9), "OSError: no\n"));
  EXPECT_EQ(chain.at(3), "KeyError: 1");
  const Strings huge = tail_of(cat(kTraceback, repeated("  frame\n", 500), "OSError: no\nbye\n"));
  EXPECT_EQ(huge.size(), 80);
  EXPECT_EQ(error_line(huge), "OSError: no");
  EXPECT_EQ(tail_of("Fatal Python error: in a child\n" + repeated("step\n", 30)),
            Strings(10, "step"));
}

TEST(Blame, FramesOfPsLiteDoNotHideItsError) {
  EXPECT_EQ(tail_of("Check failed: handle\n" + repeated("[bt] (0) app(+0x1623e)\n", 10)),
            Strings{"Check failed: handle"});
}

TEST(Blame, ALongErrorKeepsItsStartAndEveryCutIsMarked) {
  const Strings wide = tail_of(cat(kTraceback, "ValueError: ", repeated("é", 9000), " at last\n"));
  EXPECT_TRUE(wide.back().starts_with("ValueError: é") && wide.back().ends_with("é at last"));
  EXPECT_TRUE(contains(wide.back(), "é [...] é"));
  const Strings tall = tail_of(cat(kTraceback, "KeyError: state\n", repeated("\tmissing\n", 300)));
  EXPECT_EQ(error_line(tall), "KeyError: state");
  EXPECT_TRUE(has(tall, "[...]"));
  EXPECT_EQ(error_line(tail_of(cat(repeated(".", 9000), kTraceback, "OSError: no\nbye\n"))),
            "OSError: no");
}

TEST(Blame, TerminalCodesAreLeftOut) {
  EXPECT_EQ(tail_of("\x1b[1;31mred\x1b(B\x1b[m \x1b]8;;file:///a\x1b\\link\x1b]8;;\a.\n"),
            Strings{"red link."});
}

TEST(Blame, BehindALaunchersOwnErrorItFindsTheChildThatWasNoVictim) {
  const std::string failed = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ";
  const Strings tail = tail_of(cat(recorded("gloo_culprit"), recorded("gloo_victim"), kTraceback,
                                   failed, "\n", repeated("====\n", 15)));
  EXPECT_EQ(error_line(tail), "ValueError: bad record in my shard");
  EXPECT_TRUE(contains(remedy_for(tail), "starts ranks of its own"));
}

TEST(Blame, Remedies) {
  const std::string full = ": No space left on device (28)\n";
  EXPECT_TRUE(contains(remedy_for({"unable to write to file </torch_1_2_0>" + full}), "/dev/shm"));
  EXPECT_TRUE(contains(remedy_for({"cannot write model.pt" + full}), "the disk is full"));
  EXPECT_TRUE(contains(remedy_for(tail_of(recorded("open_mpi"))), "libpmix-dev"));
  const std::string missing = cat(kTraceback, "ModuleNotFoundError: No module named 'x'\n");
  EXPECT_TRUE(contains(remedy_for(tail_of(missing)), "--python"));
  EXPECT_EQ(remedy_for(tail_of(missing + recorded("gloo_culprit"))), "");
}

TEST(Blame, TheSleeperLeadsThoseThatWaitInACollective) {
  const Finding waiter{.state = "S", .stack = parse_python_stack(recorded("stall_waiter"))};
  const Finding sleeper{.state = "S", .stack = parse_python_stack(recorded("stall_sleeper"))};
  for (std::vector findings : {std::vector{waiter, sleeper}, {waiter, waiter, sleeper}}) {
    rank_findings(findings);
    EXPECT_EQ(findings.front().stack.at(0), "/job/torch_fault.py:23 in load_batch");
  }
}

}  // namespace
}  // namespace psrun
