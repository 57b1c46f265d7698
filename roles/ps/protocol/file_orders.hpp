// What the trainer that leads a save or a load tells the servers, and what they answer.
#pragma once

#include "ps/protocol/bytes.hpp"

namespace psrun::ps {

constexpr uint32_t kSaveFormat = 2;
constexpr size_t kLongestChain = 32;  // Of a full save and the incremental ones on top of it.
constexpr size_t kExtraPieceBytes = 8 << 20;

struct FileEntry {
  uint64_t size = 0;
  uint64_t checksum = 0;

  bool operator==(const FileEntry&) const = default;
};

// Describes one save. Format 1 has only a token and a number of files.
struct Manifest {
  uint32_t format = kSaveFormat;
  std::string name;    // Of the generation's folder. Empty if the files lie in the save's own.
  uint64_t token = 0;  // Random.
  std::string run_id;
  uint32_t attempt = 0;
  std::string parent;  // Of an incremental save: the name of the generation that it changes.
  std::vector<FileEntry> rows;  // By server.
  FileEntry extra;

  size_t file_count() const { return rows.size() + (format > 1 ? 1 : 0); }
  auto fields() { return std::tie(format, name, token, run_id, attempt, parent, rows, extra); }
};

// What a folder holds of one save.
struct Generation {
  std::string name;
  uint64_t number = 0;
  std::optional<Manifest> manifest;
  std::string problem;  // Why there is no manifest.
  bool damaged = false;
  uint64_t files_found = 0;  // With the right size. Each server counts its share of them.
  bool rejected = false;     // This job's last load passed over it.
  bool tracked = false;      // The server knows what has changed since.

  bool looks_whole() const { return manifest && files_found == manifest->file_count(); }
  auto fields() {
    return std::tie(name, number, manifest, problem, damaged, files_found, rejected, tracked);
  }
};

struct Survey {
  std::vector<Generation> generations;  // The newest first.
  std::vector<std::string> drafts;      // Paths of saves that were begun and not committed.
  std::vector<uint64_t> tables;         // Those that the server knows, in order of their ids.

  auto fields() { return std::tie(generations, drafts, tables); }
};

// What a job found in a folder when it last loaded or saved there, as tokens.
struct Visit {
  std::vector<uint64_t> seen;
  std::vector<uint64_t> rejected;

  auto fields() { return std::tie(seen, rejected); }
};

// Nothing that counts changes before all servers have done the steps up to kCommit or kAdopt.
enum class FileStep : uint32_t {
  //            What it does                                             Result
  kPrepare,   // Makes the save's draft, if the job may save there       -
  kWrite,     // Removes all but one generation, and writes the rows     FileEntry
  kPutExtra,  // Writes a piece of `extra`                               -
  kSeal,      // Writes the manifest                                      -
  kCommit,    // Makes the draft a generation                            -
  kCatchUp,   // The same, for a save that other servers have committed   -
  kDiscard,   // Removes the draft                                       -
  kSurvey,    // Lists the generations                                   Survey
  kGetExtra,  // Reads a piece of `extra`                                the piece
  kStage,     // Reads a generation, beside the present tables           -
  kAdopt,     // Puts what was read in their place                       -
  kUnstage,   // Drops what was read                                     -
  kFindAll,   // Fails unless it sees the other servers' files too       -
  kRestore,   // A server's own order, when it comes back                -
};

struct FileOrder {
  FileStep step = FileStep::kSurvey;
  uint64_t ticket = 0;
  std::string folder;
  Manifest save;                  // For kAdopt, one without files if the folder has no save.
  std::vector<std::string> keep;  // kWrite: the generations that stay.
  std::vector<uint64_t> tables;   // kWrite and kRestore: those that the save is to have, in order.
  bool strict = true;             // kStage and kAdopt: the declared tables must be the save's.
  Visit visit;                    // kCommit and kAdopt
  uint64_t offset = 0;            // Of the piece.
  std::string piece;

  auto fields() {
    return std::tie(step, ticket, folder, save, keep, tables, strict, visit, offset, piece);
  }
};

}  // namespace psrun::ps
