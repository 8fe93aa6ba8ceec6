// An OCI createRuntime hook, which the container runtime runs as root on the node. Its arguments
// are the agent's. Its input is the container's state, of which it uses only the pid: the
// annotations beside it are a pod's text.
//
// Released CDI specs name this program, so its arguments never change.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/host/number.h"

namespace {

std::optional<pid_t> read_pid(FILE* input) {
    const auto state = nlohmann::json::parse(input, nullptr, /*allow_exceptions=*/false);
    const auto pid = state.find("pid");
    if (pid == state.end() || !pid->is_number_unsigned()) return std::nullopt;
    // To prlimit 0 is the caller, and 1 is the node's init.
    const auto number = pid->get<uint64_t>();
    if (number <= 1 || number > INT_MAX) return std::nullopt;
    return static_cast<pid_t>(number);
}

// Returns 0 or an errno. It never lowers a limit, so of several hooks the highest wins.
int raise_limit(pid_t pid, rlim_t bytes) {
    rlimit old{};
    if (prlimit(pid, RLIMIT_MEMLOCK, nullptr, &old) != 0) return errno;
    const rlimit wanted{std::max(old.rlim_cur, bytes), std::max(old.rlim_max, bytes)};
    if (prlimit(pid, RLIMIT_MEMLOCK, &wanted, nullptr) == 0) return 0;

    // Without CAP_SYS_RESOURCE, the hard limit is as far as it can go.
    const int refusal = errno;
    const rlimit allowed{std::min(wanted.rlim_cur, old.rlim_max), old.rlim_max};
    prlimit(pid, RLIMIT_MEMLOCK, &allowed, nullptr);
    return refusal;
}

// One write of a fixed size, since other containers' hooks write the same file.
void record(const char* path, int code) {
    const int fd = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) return;
    dprintf(fd, "%03d", code);
    close(fd);
}

}  // namespace

int main(int argc, char** argv) {
    const auto bytes = argc == 3 ? verbshare::parse_number<rlim_t>(argv[1]) : std::nullopt;
    if (!bytes) {
        fputs(
            "usage: verbshare-memlock-hook BYTES OUTCOME_FILE <OCI_STATE\n\n"
            "Raises a container's locked-memory limit. The container runtime runs it.\n",
            stderr);
        return 2;
    }
    const auto pid = read_pid(stdin);
    record(argv[2], pid ? raise_limit(*pid, *bytes) : EBADMSG);
    // Any other status would stop the container, which may well run with the limit that it has.
    return 0;
}
