// A manifest as the text of its file. docs/saves.md shows one.
#pragma once

#include "ps/protocol/file_orders.hpp"
#include "ps/saves/disk.hpp"

namespace psrun::ps {

constexpr const char* kManifestFile = "tables.manifest";
constexpr const char* kExtraFile = "extra";
constexpr size_t kMaxSavedServers = 1 << 16;
constexpr size_t kMaxManifestBytes = 64 * kMaxSavedServers;

std::string token_text(uint64_t token);
bool is_token(std::string_view text);
std::string generation_name(uint64_t number, uint64_t token);
// Those that a generation's name gives. No number if it is no such name.
std::optional<uint64_t> generation_number(std::string_view name);
uint64_t generation_token(std::string_view name);
std::string row_file_name(const Manifest& save, size_t server);

std::string to_text(const Manifest& save);

// Leaves the name empty. Throws Damaged, or an Error if the format is a later one.
Manifest parse_manifest(const std::string& text, const Path& path);

Manifest read_manifest(Disk& disk, const Path& generation);

[[noreturn]] void throw_damaged(const Path& path);

}  // namespace psrun::ps
