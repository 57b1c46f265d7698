#include <gtest/gtest.h>

#include "orchestrator/protocol/wire.hpp"
#include "sim/scenario.hpp"
#include "unit/jobs.hpp"

namespace psrun {
namespace {

Report full_report() {
  const Cause cause{.status = 3,
                    .reason = reason::Failed{"why"},
                    .command = {"a", "\xff\n"},
                    .tail = {"\x1b[2Jx"}};
  return {.node = ~0ULL,
          .sequence = 7,
          .state = {.attempt = 2, .gone = true},
          .offer = Offer{"10.0.0.1", "a", {{1}, {2}}},
          .ending = cause,
          .findings = {{cause, "S"}},
          .records = {{.process = 1, .exit = ExitStatus{3}, .cpu = 5ms}},
          .fence = Fence{1, {{"k", "v w"}}}};
}

auto from_node(std::string_view bytes) { return decode_from_node(bytes, {}); }

TEST(Wire, KeepsCommandsExactAndMakesOtherTextHarmless) {
  const Report report = std::get<Report>(from_node(encode(full_report())));
  EXPECT_EQ(report.node, ~0ULL);
  EXPECT_EQ(report.state, full_report().state);
  EXPECT_EQ(report.ending->command, full_report().ending->command);
  EXPECT_EQ(report.ending->tail, Strings{"x"});
  EXPECT_EQ(report.records.at(0).cpu, 5ms);
}

TEST(Wire, NamesItsFields) {
  const std::string bytes = encode(full_report());
  for (const char* piece : {R"("protocol":6)", R"("gone":true)", R"("kind":"trouble")",
                            R"("reason":{"Failed":{"complaint":"why"}})"}) {
    EXPECT_TRUE(contains(bytes, piece)) << piece << " in " << bytes;
  }
}

TEST(Wire, KnowsAReleasedNodeByItsVersion) {
  EXPECT_EQ(std::get<Report>(from_node(R"({"protocol":1,"report":[7,1]})")).protocol, 1);
}

TEST(Wire, NoFailureCanCarryStatus0) {
  Report report = full_report();
  report.ending->status = 0;
  EXPECT_EQ(from_node(encode(report)).index(), 0U);
}

TEST(Wire, ARosterMustFitTheJob) {
  const JobSpec spec = job_of(1, 2, 2);
  const std::string bytes = DirectiveEncoder().encode(
      Directive{.position = {{0, 2}},
                .plan = std::make_shared<Plan>(make_plan(spec, imagine_roster(spec, {})))});
  EXPECT_EQ(std::get<Directive>(decode_from_leader(bytes, spec)).plan->processes.size(), 3U);
  EXPECT_EQ(decode_from_leader(bytes, job_of(1, 3, 2)).index(), 0U);
}

TEST(Wire, ADamagedMessageIsDroppedOrIsAValidOne) {
  sim::Random random(4);
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string bytes = encode(full_report());
    bytes[random.below(static_cast<int>(bytes.size()))] = "0919-[],\"\\e{"[random.below(12)];
    const auto message = from_node(bytes);
    const auto* report = std::get_if<Report>(&message);
    if (report == nullptr) continue;
    ++accepted;
    ASSERT_EQ(encode(std::get<Report>(from_node(encode(*report)))), encode(*report));
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, 1500);
}

}  // namespace
}  // namespace psrun
