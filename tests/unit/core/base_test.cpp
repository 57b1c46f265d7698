#include <gtest/gtest.h>

#include <csignal>

#include "base/exit_status.hpp"
#include "base/text.hpp"
#include "base/time.hpp"
#include "sim/scenario.hpp"

namespace psrun {
namespace {

TEST(Duration, ReadsEverySpelling) {
  const std::pair<const char*, Duration> cases[] = {
      {"30", 30s},       {"0.5", 500ms}, {"500ms", 500ms}, {" 5m ", 5min},   {"2h", 2h},
      {"1.5 s", 1500ms}, {"0", 0s},      {"inf", kNever},  {"1e300", kNever}};
  for (const auto& [text, duration] : cases) EXPECT_EQ(parse_duration(text), duration) << text;
  for (const char* text : {"", "-1", "nan", "5x", "m", "1,5"})
    EXPECT_FALSE(parse_duration(text)) << text;
}

TEST(Duration, IsShownInUnitsThatFit) {
  EXPECT_EQ(format_duration(12ms), "12 ms");
  EXPECT_EQ(format_duration(1540ms), "1.5 s");
  EXPECT_EQ(format_duration(59990ms), "1 min");
  EXPECT_EQ(format_duration(2h + 3min), "2 h 3 min");
}

TEST(ExitStatus, TellsCodesFromSignals) {
  EXPECT_EQ(ExitStatus::from_wait(9 << 8), ExitStatus{.code = 9});
  EXPECT_EQ(ExitStatus::from_wait(SIGKILL).shell_status(), 137);
  EXPECT_EQ(parse_signal("term"), SIGTERM);
  EXPECT_FALSE(parse_signal("0"));
}

TEST(Text, QuotesForAShell) {
  EXPECT_EQ(display_command({"a", "", "b c", "it's", "x\ny", "\xff", "é"}),
            R"(a '' 'b c' 'it'\''s' $'x\ny' $'\xff' 'é')");
}

TEST(Text, PrintableDropsEscapesAndNeverCutsACharacter) {
  EXPECT_EQ(printable("\x1b[1;31mred\x1b[0m\a\xc2\x9b!"), "red!");
  EXPECT_EQ(printable("\xed\xa0\x80"), "���");
  EXPECT_EQ(printable("aé", 2), "a");
}

TEST(Text, PrintableIsAFixedPointForAnyBytes) {
  sim::Random random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes(random.below(40), '\0');
    for (char& byte : bytes) byte = static_cast<char>(random.next());
    const std::string once = printable(bytes);
    ASSERT_EQ(printable(once), once) << to_hex(bytes);
    ASSERT_EQ(from_hex(to_hex(bytes)), bytes);
  }
}

TEST(Text, SuggestsOnlyWhatIsNear) {
  EXPECT_EQ(suggestion("grase", {"timeout", "grace"}, "--"), " Did you mean --grace?");
  EXPECT_EQ(suggestion("zzzzzz", {"timeout", "grace"}), "");
}

}  // namespace
}  // namespace psrun
