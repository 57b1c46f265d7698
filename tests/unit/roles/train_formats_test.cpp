// CSV, Criteo's rows, libffm and row weights, and how a file's format is told.

#include <algorithm>
#include <random>

#include "train/data/cells.hpp"
#include "train/data/hashing.hpp"
#include "train/data/shuffle.hpp"
#include "train_files.hpp"

namespace psrun::train {
namespace {

class Formats : public Files {
 protected:
  Rows rows_of(const std::string& text, const Layout& layout = {}) {
    return read(write("f", text), {}, layout);
  }

  std::string refusal(const std::string& text, const Layout& layout = {}) {
    const std::string error = error_of([&] { rows_of(text, layout); });
    return error.substr(error.starts_with(folder_) ? folder_.size() + 1 : 0);
  }

  std::vector<float> weights_of(const std::string& text, const Layout& layout = {}) {
    const auto reader = shuffle(Dataset::from_files(write("f", text), {}, layout).read(), 1);
    std::vector<float> weights;
    for (Row row; reader->next(row);) weights.push_back(row.weight);
    std::ranges::sort(weights);
    return weights;
  }
};

std::string criteo_row(const std::string& start, char separator = '\t') {
  std::string row = start;
  for (int i = 2; i <= 13; ++i) row += separator + (i % 4 == 0 ? "" : std::to_string(i * i - 5));
  for (int i = 1; i <= 26; ++i)
    row += separator + (i % 13 == 0 ? "" : "68fd1e" + std::to_string(i));
  return row + "\n";
}

TEST_F(Formats, EverySpellingOfATableGivesTheCleanRows) {
  const Rows clean = rows_of("label,site,n\n1,a b,12\n0,,0.5\n");
  ASSERT_EQ(clean.size(), 2U);
  EXPECT_TRUE(clean[0].first && !clean[1].first);
  for (const char* text : {
           "\uFEFF\r\nLabel ,Site, N\r\n\r\n1.0 , a b , 12.0\r\n  \r\n-1,NA,.5\r\n,,",
           "n\tsite\tclick\r1.2e1\ta b\tTrue\r+0.50\t\\N\tfalse\r",
           "sep=;\n\"y\";\"site\";\"n\"\n\"1\"; \"a b\" ;\"12\"\n\"0\";\"\";\"0.5\"\n",
           ",label,site,n,\n0,yes,a b,12,\n1,no,null,0.5,\n",
           "label|site|n\n1|a b|12\n\uFEFFlabel|site|n\n0||0.5\n",
       }) {
    EXPECT_EQ(rows_of(text), clean) << text;
    EXPECT_EQ(read(pack("packed", text), {1, 2}), Rows{clean[1]}) << text;
  }
  EXPECT_EQ(rows_of("id won site n\n7 1 \"a b\" 12\n8 0  0.5\n",
                    {.separator = ' ', .label = "won", .ignore = {"id"}}),
            clean);
}

TEST_F(Formats, QuotedCellsComeBackAsTheyWereWritten) {
  std::mt19937 random(1);
  std::vector<std::vector<std::string>> rows(300);
  std::string text;
  for (auto& row : rows) {
    row.resize(1 + random() % 4);
    for (std::string& cell : row) {
      for (size_t i = random() % 6; i > 0; --i) cell += "a,\"\n#"[random() % 5];
      std::string escaped;
      for (const char c : cell) escaped.append(c == '"' ? 2 : 1, c);
      text += (&cell == row.data() ? "\"" : ",\"") + escaped + '"';
    }
    text += "\r\n";
  }
  LineReader lines(write("f", text));
  std::vector<std::vector<std::string>> found;
  for (std::string_view line; lines.next(line);)
    split_cells(line, ',', lines, found.emplace_back());
  EXPECT_EQ(found, rows);
}

TEST_F(Formats, EveryShareNamesTheFirstRowThatDoesNotFit) {
  const std::pair<std::string, const char*> cases[] = {
      {"1,a,2,1", "4 cells, not 5"},
      {"1,a,b,2,1,", "6 cells, not 5"},
      {"1,a,2,1,x", "'x' is in column 5, which has no name"},
      {"1;a;2;1;", "1 cells"},
      {",a,2,1,", "bad label ''"},
      {"-1,a,2,1,", "third class"},
      {"1,a,many,1,", "'many' in the column 'n' is not a number"},
      {"1,a,inf,1,", "is not a number"},
      {"1,a,2,,", "bad weight ''"},
      {"1,a,2,-1,", "bad weight '-1'"},
      {"1,\"a\"b,2,1,", "follows a closing quote"},
      {"1,\"a,2,1,", "never closed"},
      {"1,\"" + std::string(9 << 20, 'a') + "\n" + std::string(9 << 20, 'a'), "within 16 MiB"},
      {std::string(kMaxColumns, ','), "more than 10,000 cells"},
  };
  const Layout layout{.weight = "w", .numeric = {"n"}};
  for (const auto& [line, problem] : cases) {
    const auto path = write("f", "label,site,n,w,\n0,\"two\nlines\",1,1,\n" + line + "\nlater\n");
    for (const uint64_t index : {0, 1}) {
      const std::string error = error_of([&] { read(path, {index, 2}, layout); });
      EXPECT_TRUE(says(error, path + ":4: "));
      EXPECT_TRUE(says(error, problem));
    }
  }
}

TEST_F(Formats, AFirstRowInDoubtIsRefusedWithTheRemedy) {
  const std::tuple<std::string, Layout, const char*> cases[] = {
      {"Clicks in May\nlabel,a\n", {}, "remove any title"},
      {"Clicks in May,\nlabel,a\n", {}, "no title above it"},
      {"1,0.5,3\n", {}, "must start with its header"},
      {"a,won\n", {}, "among 'a', 'won'. Name it with --label"},
      {"click,label,a\n", {}, "'label' or 'click'; give --label"},
      {"label,a;b\n", {}, "give --separator"},
      {"label,a,A\n", {}, "two columns are named 'a'"},
      {"label," + std::string(1025, 'a'), {}, "longer than 1,024 bytes"},
      {"label,a\n", {.ignore = {"a"}}, "no column is left"},
      {"label,a\n", {.label = "b"}, "'b' of --label"},
      {"label,a\n", {.weight = "b"}, "'b' of --weight"},
      {"label,a\n", {.numeric = {"b"}}, "'b' of --numeric"},
      {"label,a\n", {.ignore = {"b"}}, "'b' of --ignore"},
      {"label,a\n", {.format = Format::kCriteo}, "40 cells, but this has 2"},
      {criteo_row("7"), {}, "39 cells"},
      {criteo_row("1\tmany"), {}, "'many' in the column 'i1'"},
      {criteo_row("#DIV/0!\t7") + criteo_row("1\t7"), {}, "bad label"},
      {"1 2:1\n", {.label = "y"}, "--label is for CSV"},
      {"1 2:1\n", {.format = Format::kLibffm}, "expected FIELD:ID:VALUE"},
      {"1 0:2:1 3:1\n", {}, "expected FIELD:ID:VALUE"},
      {"1 0:2:1 a:3:1\n", {}, "expected FIELD:ID:VALUE"},
      {"1 0:2:1\n", {.format = Format::kLibsvm}, "expected ID:VALUE"},
      {"0:2:1 1:3:1\n", {}, "no label"},
      {"1:0.5 2:1\n1:3 2:1\n", {}, "name the --format"},
      {"0:1 2:1\n1:1 3:1\n", {}, "name the --format"},
  };
  for (const auto& [text, layout, remedy] : cases) {
    EXPECT_TRUE(says(refusal(text, layout), "f:1: "));
    EXPECT_TRUE(says(refusal(text, layout), remedy));
  }
}

TEST_F(Formats, CriteosRowsAreATableWithNumericCounts) {
  std::string header = "label";
  Layout counts;
  for (int i = 1; i <= 13; ++i)
    header += "," + *counts.numeric.insert("i" + std::to_string(i)).first;
  for (int i = 1; i <= 26; ++i) header += ",C" + std::to_string(i);
  const std::string commas = criteo_row("1,900", ',') + criteo_row("0,", ',');
  const Rows expected = rows_of(header + "\n" + commas, counts);
  ASSERT_EQ(expected.size(), 2U);
  EXPECT_EQ(rows_of(criteo_row("1\t900") + criteo_row("0\t")), expected);
  EXPECT_EQ(rows_of(commas), expected);
  EXPECT_EQ(rows_of(header + "\n" + commas, {.format = Format::kCriteo}), expected);
  EXPECT_EQ(rows_of(criteo_row(""), {.scoring = true}), Rows{expected[1]});
  EXPECT_TRUE(
      says(refusal(criteo_row("1\t9") + criteo_row("1")), "f:2: the row has 39 cells, not 40"));
}

TEST_F(Formats, RowsHaveWeights) {
  const std::vector<float> expected = {0, 2.5};
  EXPECT_EQ(weights_of("1:2.5 3:1\n0:0 4:1\n"), expected);
  EXPECT_EQ(weights_of("-1:2.5 3:1\n-1:0 4:1\n"), expected);
  EXPECT_EQ(weights_of("1:2.5 0:3:1\n1:0 0:4:1\n"), expected);
  EXPECT_EQ(weights_of("1:2.5 3:1\n1:0 4:1\n", {.format = Format::kLibsvm}), expected);
  EXPECT_EQ(weights_of("y,a,w\n1,b,2.5\n1,c,0\n", {.weight = "w"}), expected);
  EXPECT_TRUE(says(refusal("-1:2 3:1\n1 4:1\n"), "f:2: expected LABEL:WEIGHT"));
  EXPECT_TRUE(says(refusal("-1:1e13 3:1\n"), "f:1: bad weight"));
}

TEST_F(Formats, EachPartHasItsOwnHeaderButTheSameColumns) {
  const Rows whole = rows_of("label,a,b\n1,x,y\n0,z,3\n");
  write("parts/1", "label,a,b\n1,x,y\n");
  write("parts/2", "");
  write("parts/3", "b;a;label\n");
  pack("parts/4", "B\tlabel\tA\n3\t0\tz\n");
  EXPECT_EQ(read(folder_ + "/parts"), whole);
  for (const auto& [text, problem] : {std::pair("label,a\n", "with the column 'b'"),
                                      {"label,a,b,c\n", "without the column 'c'"},
                                      {"1 2:1\n", "from CSV"},
                                      {"1,x,z\n", "5:1: "}}) {
    const std::string path = write("parts/5", text);
    const std::string error = error_of([&] { read(folder_ + "/parts"); });
    EXPECT_TRUE(says(error, path));
    EXPECT_TRUE(says(error, problem));
  }
}

TEST_F(Formats, RowsToScoreFollowTheModelsColumns) {
  const Dataset train = Dataset::from_files(write("t", "won,w,a,n\n0,2,x,50\n"), {},
                                            {.label = "won", .weight = "w", .numeric = {"n"}});
  Layout layout{.scoring = true, .model = train.columns(), .follows_model = true};
  EXPECT_EQ(rows_of("n,new,a,click\n50,1,x,1\n", layout), drain(*train.read()));
  EXPECT_EQ(weights_of("n,a,w\n50,x,3\n", layout), std::vector<float>{0});
  EXPECT_EQ(weights_of("n,a,w,won\n50,x,3,1\n", layout), std::vector<float>{3});
  EXPECT_EQ(weights_of("n,a,won\n50,x,1\n", layout), std::vector<float>{1});
  EXPECT_TRUE(says(refusal("won,n\n1,2\n", layout), "the model's column 'a'"));
  EXPECT_TRUE(says(refusal("1 2:1\n", layout), "made from CSV"));
  Layout mistyped = layout;
  mistyped.weight = "ww";
  EXPECT_TRUE(says(refusal("won,w,a,n\n1,1,x,2\n", mistyped), "'ww' of --weight"));
  layout.ignore = {"a"};
  EXPECT_EQ(rows_of("won,n\n1,2\n", layout).size(), 1U);
  layout.follows_model = false;
  EXPECT_TRUE(says(refusal("won,n\n1,2\n", layout), "made with --numeric 'n'"));
}

TEST_F(Formats, FormattedNumbersRaiseADoubt) {
  const auto doubt = [&](const std::string& cell) {
    return Dataset::from_files(write("f", "y;a\n1;" + cell), {}).doubt();
  };
  for (const char* cell :
       {"1,5", "1,234.5", "1.234,5", "1.234", "1\u00A0234", "(1)", "1-", "\u22121"}) {
    EXPECT_TRUE(says(doubt(cell), "f:2: ")) << cell;
  }
  for (const char* cell :
       {"0.125", "12.5", "2014-10-21", "10.0.0.1", "10.0.0.123", "a, b", "1e999", "a.com"}) {
    EXPECT_EQ(doubt(cell), "") << cell;
  }
}

TEST(Hashing, NumbersShareRangesAndCodesStayApart) {
  const auto shared = [](const char* a, const char* b, bool numeric, uint64_t other_column = 1) {
    std::vector<Feature> first;
    std::vector<Feature> second;
    add_cell(a, hash_text("a", 1), numeric, first);
    add_cell(b, hash_text("a", other_column), numeric, second);
    return std::ranges::count_if(first, [&](auto f) { return std::ranges::count(second, f) > 0; });
  };
  EXPECT_EQ(shared("15706", "15707", true), 2);
  EXPECT_EQ(shared("15706", "15707", false), 1);
  EXPECT_EQ(shared("0.51", "0.52", false), 2);
  EXPECT_EQ(shared("4", "15", true), 1);
  EXPECT_EQ(shared("15", "17", true), 0);
  EXPECT_EQ(shared("5", "-5", true), 0);
  EXPECT_EQ(shared("0", "-0.0", true), 2);
  EXPECT_EQ(shared("0", "", true), 0);
  EXPECT_EQ(shared("NaN", "", true), 1);
  EXPECT_EQ(shared("10000169349117863715", "10000169349117863716", false), 0);
  EXPECT_EQ(shared("10000169349117863715", "10000169349117863715.0", false), 1);
  for (const char* cell : {"x", "7", ""}) EXPECT_EQ(shared(cell, cell, false, 2), 0);
}

}  // namespace
}  // namespace psrun::train
