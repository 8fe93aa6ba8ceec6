#include "proto/state_dir.h"

#include <endian.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "base/fd.h"

namespace verbshare {
namespace {

constexpr std::array<char, 4> kMagic{'V', 'S', 'S', 'T'};

struct Header {
    std::array<char, 4> magic;
    uint32_t format;
    uint32_t length;
    uint32_t checksum;
};

uint32_t checksum_of(std::string_view bytes) {
    return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

// Whether verbshare could have made this entry of the state directory, and all that is in it.
bool is_ours(const StateDir& state, const Path& path) {
    if (path == state.inventory()) {
        const auto bytes = read_file(path, kMaxStateFileSize);
        return bytes && bytes->starts_with(std::string_view(kMagic.data(), kMagic.size()));
    }
    if (path == state.grants() || path == state.drafts() || path == state.over() ||
        path == state.runs()) {
        return std::ranges::all_of(list_directory(path), is_random_name);
    }
    return path == state.lock() || path == state.control_socket() || path == state.pod_files() ||
           path == state.set_aside() || path.filename() == ".inventory.new" ||
           path.filename() == "lost+found" || path.filename() == "plugin";
}

// A directory that has been used may have gained strange files, or lost any of its own to a
// cleaner.
bool is_free_or_ours(const StateDir& state) {
    const std::vector<std::string> names = list_directory(state.root);
    const auto has = [&](const Path& path) {
        return std::ranges::count(names, path.filename().native());
    };
    if (has(state.grants()) > 0 && has(state.drafts()) + has(state.inventory()) > 0) return true;
    return std::ranges::all_of(
        names, [&](const std::string& name) { return is_ours(state, state.root / name); });
}

}  // namespace

bool is_random_name(const std::string& name) {
    return name.size() == 32 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

Result<> StateDir::create() const {
    if (!is_free_or_ours(*this)) {
        return fail(
                   ENOTEMPTY, root,
                   " holds other files, and verbshare deletes what it finds in its state directory")
            .with_fix("choose a new or empty --state-dir");
    }
    // A grant's name shows in /proc/*/mountinfo, so other users must not pass through grants/. A
    // run's name is a secret, and its command may change user.
    const std::array<std::pair<Path, mode_t>, 6> directories{{{root, 0711},
                                                              {grants(), 0700},
                                                              {drafts(), 0700},
                                                              {over(), 0700},
                                                              {runs(), 0711},
                                                              {pod_files(), 0755}}};
    for (const auto& [path, mode] : directories) {
        if (auto made = make_directory(path, mode); !made) {
            return made.error().with_fix("choose another --state-dir");
        }
    }
    return {};
}

std::string encode_state(const google::protobuf::MessageLite& message) {
    const std::string body = message.SerializeAsString();
    const Header header{kMagic, htole32(kStateFormat), htole32(body.size()),
                        htole32(checksum_of(body))};
    return std::string(reinterpret_cast<const char*>(&header), sizeof header) + body;
}

Result<> decode_state(std::string_view bytes, google::protobuf::MessageLite& message) {
    Header header{};
    if (bytes.size() < sizeof header) return fail(EBADMSG, "it is cut short");
    memcpy(&header, bytes.data(), sizeof header);
    const std::string_view body = bytes.substr(sizeof header);
    if (header.magic != kMagic) return fail(EBADMSG, "it is not a verbshare state file");
    if (le32toh(header.format) != kStateFormat) {
        return fail(EBADMSG, "it has format ", le32toh(header.format), " and this release reads ",
                    kStateFormat)
            .with_fix("run the release that wrote it");
    }
    if (le32toh(header.length) != body.size() || le32toh(header.checksum) != checksum_of(body) ||
        !message.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
        return fail(EBADMSG, "it is torn or damaged");
    }
    return {};
}

Result<> read_state(const Path& path, google::protobuf::MessageLite& message) {
    auto bytes = read_file(path, kMaxStateFileSize);
    if (!bytes) return bytes.error();
    if (auto decoded = decode_state(*bytes, message); !decoded) return decoded.error().within(path);
    return {};
}

Result<> read_grant_file(const Path& path, google::protobuf::MessageLite& message) {
    const auto fd = open_file(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
    if (!fd) return fd.error();
    const auto bytes = read_to_end(fd->get(), kMaxStateFileSize);
    return bytes ? decode_state(*bytes, message) : bytes.error().within(path);
}

bool may_be_read_later(int error) {
    return error == EAGAIN || error == EMFILE || error == ENFILE || error == ENOMEM || error == EIO;
}

Result<> mark_over(const StateDir& state, const std::string& grant) {
    mkdir(state.over().c_str(), 0700);  // in case it was removed; the open reports any failure
    const auto made = open_file((state.over() / grant).c_str(), O_WRONLY | O_CREAT, 0600);
    return made ? Result<>() : made.error();
}

}  // namespace verbshare
