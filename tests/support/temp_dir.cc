#include "tests/support/temp_dir.h"

#include "tests/support/checks.h"

namespace verbshare::test {

TempDir::TempDir()
    : path_(std::filesystem::temp_directory_path() / ("vs-" + random_name().substr(0, 10))) {
    must(make_directory(path_, 0755));
}

Path TempDir::write(const Path& relative, std::string_view content) const {
    Path file = path_ / relative;
    std::filesystem::create_directories(file.parent_path());
    must(replace_file(file, content, 0644));
    return file;
}

}  // namespace verbshare::test
