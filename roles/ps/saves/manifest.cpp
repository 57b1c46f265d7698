#include "ps/saves/manifest.hpp"

#include <charconv>
#include <iomanip>
#include <sstream>

#include "ps/saves/checksum.hpp"

namespace psrun::ps {
namespace {

constexpr int kTokenDigits = 16;

std::string padded(uint64_t number, int digits, std::ios_base& (*base)(std::ios_base&)) {
  return (std::ostringstream() << base << std::setw(digits) << std::setfill('0') << number).str();
}

std::string file_line(const std::string& name, FileEntry file) {
  return "file " + name + " " + std::to_string(file.size) + " " + token_text(file.checksum) + "\n";
}

// Every format from 2 on ends in this line, which tells a later format from a damaged number.
std::string checksum_line(std::string_view text) {
  return "checksum " + token_text(checksum_at(text_bytes(text), 0)) + "\n";
}

// Reads "NAME VALUE".
template <typename T>
void read_field(std::istream& text, std::string_view name, T& value) {
  std::string word;
  if (text >> word && word != name) text.setstate(std::ios::failbit);
  text >> value;
}

void read_file_line(std::istream& text, FileEntry& file) {
  std::string name;
  read_field(text, "file", name);
  text >> file.size >> std::hex >> file.checksum >> std::dec;
}

}  // namespace

std::string token_text(uint64_t token) { return padded(token, kTokenDigits, std::hex); }

bool is_token(std::string_view text) {
  return text.size() == kTokenDigits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

std::string generation_name(uint64_t number, uint64_t token) {
  return padded(number, 6, std::dec) + "-" + token_text(token);
}

// "000007-TOKEN"
std::optional<uint64_t> generation_number(std::string_view name) {
  uint64_t number = 0;
  const char* end = std::from_chars(name.begin(), name.end(), number).ptr;
  const std::string_view rest(end, name.end());
  if (number == 0 || !rest.starts_with('-') || !is_token(rest.substr(1))) return std::nullopt;
  return number;
}

uint64_t generation_token(std::string_view name) {
  return std::stoull(std::string(name.substr(name.find('-') + 1)), nullptr, 16);
}

std::string row_file_name(const Manifest& save, size_t server) {
  return (save.format == 1 ? token_text(save.token) + "." : "") + std::to_string(server) + ".rows";
}

std::string to_text(const Manifest& save) {
  std::string text = "format " + std::to_string(save.format) + "\nsave " + token_text(save.token) +
                     "\nservers " + std::to_string(save.rows.size()) + "\nrun " + save.run_id +
                     "\nattempt " + std::to_string(save.attempt) + "\n";
  if (!save.parent.empty()) text += "parent " + save.parent + "\n";
  for (size_t i = 0; i < save.rows.size(); ++i) {
    text += file_line(row_file_name(save, i), save.rows[i]);
  }
  text += file_line(kExtraFile, save.extra);
  return text + checksum_line(text);
}

Manifest parse_manifest(const std::string& text, const Path& path) {
  std::istringstream in(text);
  Manifest save;
  size_t servers = 0;
  read_field(in, "format", save.format);
  if (save.format != 1) {
    const size_t end = text.rfind("checksum ");
    if (end == text.npos || text.substr(end) != checksum_line(text.substr(0, end))) {
      throw_damaged(path);
    }
  }
  if (save.format > kSaveFormat)
    throw Error(path.string() + " needs a newer psrun, which saved it");
  read_field(in >> std::hex, "save", save.token);
  read_field(in >> std::dec, "servers", servers);
  if (!in || servers == 0 || servers > kMaxSavedServers) throw_damaged(path);
  save.rows.resize(servers);
  if (save.format == 1) return save;
  read_field(in, "run", save.run_id);
  read_field(in, "attempt", save.attempt);
  if ((in >> std::ws).peek() == 'p') read_field(in, "parent", save.parent);
  if (!save.parent.empty() && !generation_number(save.parent)) throw_damaged(path);
  for (FileEntry& file : save.rows) read_file_line(in, file);
  read_file_line(in, save.extra);
  if (save.format != kSaveFormat || to_text(save) != text) throw_damaged(path);
  return save;
}

Manifest read_manifest(Disk& disk, const Path& generation) {
  const Path path = generation / kManifestFile;
  const auto file = disk.open(path);
  if (!file) throw Damaged(path.string() + " is missing");
  if (file->size() > kMaxManifestBytes) throw_damaged(path);
  std::string text(file->size(), 0);
  if (!file->read(0, std::as_writable_bytes(std::span(text)))) throw_damaged(path);
  return parse_manifest(text, path);
}

void throw_damaged(const Path& path) {
  throw Damaged(path.string() + " is damaged or cut short; copy it again, or load another save");
}

}  // namespace psrun::ps
