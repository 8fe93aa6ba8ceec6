#include "sim/shim/idle_cm.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/fd.h"
#include "base/text.h"

namespace verbshare::sim {
namespace {

// It is a socket with no peer, known by its abstract name.
constexpr std::string_view kIdleCmName = "verbshare-sim-rdma_cm-";

}  // namespace

bool is_idle_cm_path(const char* path) {
    if (path == nullptr || strcmp(path, "/dev/infiniband/rdma_cm") != 0) return false;
    const char* wanted = getenv("VERBSHARE_SIM_IDLE_RDMA_CM");
    return wanted != nullptr && strcmp(wanted, "1") == 0;
}

int open_idle_cm(int flags) {
    Fd channel(socket(AF_UNIX, SOCK_DGRAM | ((flags & O_CLOEXEC) != 0 ? SOCK_CLOEXEC : 0), 0));
    struct stat status {};
    if (!channel || fstat(channel.get(), &status) != 0) return -1;
    const Text<64> name(kIdleCmName, status.st_ino);
    sockaddr_un address{.sun_family = AF_UNIX};
    memcpy(address.sun_path + 1, name.c_str(), strlen(name.c_str()));
    if (bind(channel.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) return -1;
    return channel.release();
}

bool is_idle_cm(int fd) {
    const int saved = errno;
    sockaddr_un address{};
    socklen_t size = sizeof address;
    const bool named = getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) == 0;
    errno = saved;
    return named && address.sun_family == AF_UNIX && address.sun_path[0] == '\0' &&
           memcmp(address.sun_path + 1, kIdleCmName.data(), kIdleCmName.size()) == 0;
}

}  // namespace verbshare::sim
