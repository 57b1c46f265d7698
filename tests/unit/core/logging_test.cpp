#include <gtest/gtest.h>

#include "logging/line_tagger.hpp"
#include "logging/output_tail.hpp"
#include "sim/scenario.hpp"

namespace psrun {
namespace {

std::string tagged(const Strings& pieces) {
  LineTagger tagger(">", 8);
  std::string out;
  for (const std::string& piece : pieces) tagger.feed(piece, out);
  tagger.flush(out);
  return out;
}

TEST(LineTagger, KnowsEveryLineEnd) {
  EXPECT_EQ(tagged({"a\n\nb"}), ">a\n>\n>b\n");
  EXPECT_EQ(tagged({"a\r\n\r\nb\r\n"}), ">a\n>\n>b\n");
  EXPECT_EQ(tagged({"\r10%\r20%\n"}), ">10%\n>20%\n");
}

TEST(LineTagger, ABarIsShownNowAndThenAndInItsLastState) {
  LineTagger tagger("> ", LineTagger::kMaxLine, 1h);
  std::string out;
  for (const char* bytes :
       {"\r1%", "\r2%", "\r3%", "\r4%\n", "dos\r", "\n\r\n", "\r5%\r  \rnews\n\r6%\r7%"})
    tagger.feed(bytes, out);
  EXPECT_EQ(tagger.open_line(), "> 7%");
  tagger.flush(out);
  EXPECT_EQ(out, "> 1%\n> 4%\n> dos\n> \n> news\n> 7%\n");
}

TEST(LineTagger, AnInnerBarIsNoNewLine) {
  LineTagger tagger("> ", LineTagger::kMaxLine, kNever);
  std::string out;
  tagger.feed("\router\n\rin 1\x1b[A\n\rin 2\x1b[A\n\r    \r\x1b[Anews\n\n\rin 3\x1b[A", out);
  tagger.flush(out);
  EXPECT_EQ(out, "> outer\n> news\n> \n> in 3\n");
}

TEST(LineTagger, ShowsAnEndlessLineInPieces) {
  EXPECT_EQ(tagged({"12345678\n"}), ">12345678\n");
  EXPECT_EQ(tagged({"12345", "6789"}), ">12345678\n>9\n");
}

TEST(LineTagger, HowBytesArriveMakesNoDifference) {
  sim::Random random(2);
  for (int round = 0; round < 3000; ++round) {
    Strings pieces(1 + random.below(8));
    for (std::string& piece : pieces) {
      for (int n = random.below(12); n > 0; --n) piece += "abcde\r\n"[random.below(7)];
    }
    ASSERT_EQ(tagged(pieces), tagged({join(pieces, "")})) << to_hex(join(pieces, "|"));
  }
}

TEST(OutputTail, KeepsTheSameEndHoweverAFloodIsRead) {
  for (const std::size_t width : {10, 5000, 200'000}) {
    std::string flood = "first\n";
    while (flood.size() < 500'000) flood += cat(flood.size(), std::string(width, 'x'), "\n");
    OutputTail at_once, in_pieces;
    at_once.add({}, flood.substr(0, 3));
    at_once.add({}, flood.substr(3));
    for (std::size_t at = 0; at < flood.size(); at += 4096)
      in_pieces.add({}, flood.substr(at, 4096));
    EXPECT_EQ(at_once.bursts(), in_pieces.bursts()) << width;
  }
}

}  // namespace
}  // namespace psrun
