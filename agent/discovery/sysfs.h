#pragma once

#include <string>

#include "base/host/files.h"
#include "base/host/printable.h"

// Any file in sysfs may vanish at any time, so a failure here reads as an empty value.
namespace verbshare::sysfs {

// The file's first line, made printable.
std::string attribute(const Path& file);
// The last component of a link's target, made printable.
std::string link_name(const Path& link);
// With links followed.
Path real_path(const Path& path);
bool present(const Path& path);
// Sorted.
std::vector<std::string> entries(const Path& directory);

// Whether this thread has lacked the fds or the memory for a read since it last asked. What it has
// read meanwhile says nothing about the devices.
bool ran_short();

}  // namespace verbshare::sysfs
