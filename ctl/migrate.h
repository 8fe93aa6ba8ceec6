#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace verbshare::ctl {

// Each note and error has the file, the key's path and its line.
struct Migration {
    std::string values;              // for the chart; empty if there are errors
    std::vector<std::string> notes;  // what is not carried over
    std::vector<std::string> errors;
};

// From the Mellanox shared plugin's config, or from manifests that hold it.
Migration migrate(std::string_view text, std::string_view file_name);

// Prints the values, and the rest on stderr. The file - is standard input.
int print_migration(const std::string& file);

}  // namespace verbshare::ctl
