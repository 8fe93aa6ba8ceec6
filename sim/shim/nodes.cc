#include "sim/shim/nodes.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "sim/protocol.h"

namespace verbshare::sim {
namespace {

constexpr std::string_view kDeviceDirectory = "/dev/infiniband";
constexpr unsigned kDevtmpfsMinor = 5;

struct KeepErrno {
    ~KeepErrno() { errno = saved; }
    int saved = errno;
};

// Asks the kernel itself, because stat() leads back here.
bool raw_stat(const char* path, struct stat& status) {
    return syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) == 0;
}

// What follows `prefix` in the last component of `path`.
const char* after(std::string_view prefix, const char* path) {
    const char* slash = strrchr(path, '/');
    const char* name = slash != nullptr ? slash + 1 : path;
    return strncmp(name, prefix.data(), prefix.size()) == 0 ? name + prefix.size() : nullptr;
}

template <typename Number>
const char* parse(const char* text, Number& number) {
    const auto [end, error] = std::from_chars(text, text + strlen(text), number);
    return error == std::errc() ? end : nullptr;
}

// sshd starts a process with none of its container's variables. The shim's own copy lies in the
// simulator's directory, and so can find that.
[[gnu::constructor]] void find_directory() {
    constexpr std::string_view kOwnPath = "/lib/libverbshare-sim.so";
    const KeepErrno keep;
    Dl_info own{};
    if (getenv(kDirectoryVariable) != nullptr || dladdr(&kDevtmpfsMinor, &own) == 0) return;
    std::string_view root = own.dli_fname;
    // Not an installed one in /lib, beside the machine's own /sys.
    if (!root.ends_with(kOwnPath) || root == kOwnPath) return;
    root.remove_suffix(kOwnPath.size());
    struct stat status {};
    if (!raw_stat(Text<PATH_MAX>(root, "/sys/class").c_str(), status)) return;
    setenv(kDirectoryVariable, Text<PATH_MAX>(root).c_str(), 1);
    setenv("SYSFS_PATH", Text<PATH_MAX>(root, "/sys").c_str(), 1);
}

}  // namespace

Redirected::Redirected(const char* path) : original_(path) {
    if (path == nullptr || strncmp(path, kDeviceDirectory.data(), kDeviceDirectory.size()) != 0) {
        return;
    }
    const char* rest = path + kDeviceDirectory.size();
    const char* directory = getenv(kDirectoryVariable);
    if (directory == nullptr || *directory == '\0' || (*rest != '\0' && *rest != '/')) return;
    const KeepErrno keep;
    struct stat status {};
    moved_ = raw_stat(text_.append(directory, "/dev").c_str(), status) &&
             !text_.append(rest).truncated();
}

std::optional<Node> Redirected::node() const {
    const char* number = moved_ ? after("uverbs", text_.c_str()) : nullptr;
    const KeepErrno keep;
    Node node{};
    struct stat status {};
    if (number == nullptr || parse(number, node.uverbs) == nullptr ||
        !raw_stat(text_.c_str(), status) || !S_ISSOCK(status.st_mode)) {
        return std::nullopt;
    }
    node.stamp = status.st_mtim.tv_sec;
    return node;
}

std::optional<Node> node_of(int fd) {
    const KeepErrno keep;
    sockaddr_un peer{};
    socklen_t size = sizeof peer;
    if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) != 0 ||
        peer.sun_family != AF_UNIX || peer.sun_path[sizeof peer.sun_path - 1] != '\0') {
        return std::nullopt;
    }
    Node node{};
    const char* text = after(kSocketPrefix, peer.sun_path);
    if (text != nullptr) text = parse(text, node.uverbs);
    if (text == nullptr || *text != '-' || parse(text + 1, node.stamp) == nullptr) {
        return std::nullopt;
    }
    return node;
}

void disguise(const Node& node, struct stat& status) {
    status.st_mode = S_IFCHR | (status.st_mode & DEFFILEMODE);
    status.st_rdev = node_number(node.uverbs);
    status.st_dev = makedev(0, kDevtmpfsMinor);
    status.st_ino = node.stamp;
}

void disguise(const Node& node, struct statx& status) {
    status.stx_mode = S_IFCHR | (status.stx_mode & DEFFILEMODE);
    status.stx_rdev_major = major(node_number(node.uverbs));
    status.stx_rdev_minor = minor(node_number(node.uverbs));
    status.stx_dev_major = 0;
    status.stx_dev_minor = kDevtmpfsMinor;
    status.stx_ino = node.stamp;
}

}  // namespace verbshare::sim
