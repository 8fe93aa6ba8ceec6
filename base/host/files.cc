#include "base/host/files.h"

#include <sys/random.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/fd.h"

namespace verbshare {

Result<std::string> read_to_end(int fd, size_t limit) {
    std::string content;
    std::array<char, 16384> block;
    while (true) {
        const ssize_t count = TEMP_FAILURE_RETRY(read(fd, block.data(), block.size()));
        if (count < 0) return fail_errno("read");
        if (count == 0) return content;
        if (content.size() + count > limit) return fail(EFBIG, "larger than ", limit, " bytes");
        content.append(block.data(), count);
    }
}

Result<std::string> read_file(const Path& path, size_t limit) {
    auto fd = open_file(path.c_str(), O_RDONLY);
    if (!fd) return fd.error();
    auto content = read_to_end(fd->get(), limit);
    if (!content) return content.error().within(path);
    return content;
}

Result<> write_all(int fd, std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
        if (count < 0) return fail_errno("write");
        bytes.remove_prefix(count);
    }
    return {};
}

Result<> replace_file(const Path& path, std::string_view bytes, mode_t mode) {
    const Path draft = path.parent_path() / ("." + path.filename().native() + ".new");
    unlink(draft.c_str());
    auto fd = open_file(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL, mode);
    if (!fd) return fd.error();
    Result<> written = write_all(fd->get(), bytes);
    if (written && fchmod(fd->get(), mode) != 0) written = fail_errno("chmod");
    fd->reset();
    if (written && rename(draft.c_str(), path.c_str()) != 0) written = fail_errno("rename");
    if (written) return {};
    unlink(draft.c_str());
    return written.error().within("cannot write ", path);
}

Result<> make_directory(const Path& path, mode_t mode) {
    std::error_code ignored;  // mkdir reports the cause
    std::filesystem::create_directories(path.parent_path(), ignored);
    if (mkdir(path.c_str(), mode) != 0 && errno != EEXIST) return fail_errno("cannot make ", path);
    if (chmod(path.c_str(), mode) != 0) return fail_errno("cannot set the mode of ", path);
    return {};
}

std::vector<std::string> list_directory(const Path& path) {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
         entry.increment(error)) {
        names.push_back(entry->path().filename());
    }
    std::sort(names.begin(), names.end());
    return names;
}

void remove_tree(const Path& path) {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
}

std::string random_name() {
    std::array<unsigned char, 16> bytes{};
    // The kernel never returns a part of so short a request, and fails only if it is too old.
    if (TEMP_FAILURE_RETRY(getrandom(bytes.data(), bytes.size(), 0)) < 0) std::abort();
    std::string name;
    for (const unsigned char byte : bytes) {
        name += "0123456789abcdef"[byte >> 4];
        name += "0123456789abcdef"[byte & 15];
    }
    return name;
}

Path install_prefix() {
    std::error_code ignored;
    return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
}

}  // namespace verbshare
