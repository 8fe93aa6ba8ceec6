#include "agent/discovery/sysfs.h"

#include <algorithm>

namespace verbshare::sysfs {

std::string attribute(const Path& file) {
    constexpr size_t kMaxFileSize = 64 << 10;
    constexpr size_t kMaxLineLength = 128;
    const auto content = read_file(file, kMaxFileSize);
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
