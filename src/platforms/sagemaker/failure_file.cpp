#include "platforms/sagemaker/failure_file.hpp"

#include "base/files.hpp"
#include "report/report.hpp"

namespace psrun::sagemaker {
namespace {

constexpr std::size_t kNoteBytes = 2000;
constexpr std::size_t kAnySize = std::string::npos;

/// The file's last line, by which psrun knows its own text again.
constexpr std::string_view kSignature = "(written by psrun)\n";

}  // namespace

std::string script_text(const std::string& path) {
  const std::string text = read_file(path).value_or("");
  const std::size_t signed_at = text.rfind(kSignature);
  const std::size_t start = signed_at == std::string::npos ? 0 : signed_at + kSignature.size();
  return printable_lines(std::string_view(text).substr(start), kAnySize);
}

std::string script_note(const std::string& path) {
  return printable_lines(script_text(path), kNoteBytes);
}

bool write_failure(const std::string& path, const Cause& cause, const std::string& report) {
  const std::string note = printable_lines(cause.note, kNoteBytes);
  std::string text = cat(cause_in_one_line(cause), "\n", note);
  if (!contains(text, trim(report))) text += "\n" + printable_lines(report, kAnySize);
  if (const std::string own = script_text(path); !own.empty() && own != note) {
    text += "\nOn this host the script wrote:\n" + own;
  }
  return make_folders(parent_folder(path)) && write_file_atomically(path, cat(text, kSignature));
}

}  // namespace psrun::sagemaker
