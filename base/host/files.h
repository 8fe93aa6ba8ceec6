#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace verbshare {

using Path = std::filesystem::path;

// EFBIG past `limit` bytes.
Result<std::string> read_file(const Path& path, size_t limit);
Result<std::string> read_to_end(int fd, size_t limit);
Result<> write_all(int fd, std::string_view bytes);

// Readers see the old file or the whole new one. It does not wait for the disk.
Result<> replace_file(const Path& path, std::string_view bytes, mode_t mode);

// Makes missing parents too. Only the last component gets `mode`, whatever the umask.
Result<> make_directory(const Path& path, mode_t mode);

// Sorted. Empty if the directory cannot be read.
std::vector<std::string> list_directory(const Path& path);

// Removes a file or a tree, as far as it can.
void remove_tree(const Path& path);

// 32 hex digits that nobody can guess.
std::string random_name();

// The directory above the one that holds this program: its bin/ and lib/ are siblings there.
Path install_prefix();

}  // namespace verbshare
