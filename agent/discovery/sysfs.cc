#include "agent/discovery/sysfs.h"

#include <algorithm>
#include <utility>

#include "base/fd.h"

namespace verbshare::sysfs {
namespace {

thread_local bool has_run_short = false;

void note_failure(int code) {
    has_run_short = has_run_short || code == EMFILE || code == ENFILE || code == ENOMEM;
}

}  // namespace

bool ran_short() {
    return std::exchange(has_run_short, false);
}

std::vector<std::string> entries(const Path& directory) {
    std::vector<std::string> names = list_directory(directory);
    if (names.empty()) note_failure(open_file(directory.c_str(), O_RDONLY | O_DIRECTORY).code());
    return names;
}

std::string attribute(const Path& file) {
    constexpr size_t kMaxFileSize = 64 << 10;
    constexpr size_t kMaxLineLength = 128;
    const auto content = read_file(file, kMaxFileSize);
    note_failure(content.code());
    if (!content) return "";
    return printable(content->substr(0, std::min(content->find('\n'), kMaxLineLength)));
}

std::string link_name(const Path& link) {
    std::error_code ignored;
    return printable(std::filesystem::read_symlink(link, ignored).filename());
}

Path real_path(const Path& path) {
    std::error_code ignored;
    return std::filesystem::canonical(path, ignored);
}

bool present(const Path& path) {
    std::error_code ignored;
    return std::filesystem::exists(path, ignored);
}

}  // namespace verbshare::sysfs
