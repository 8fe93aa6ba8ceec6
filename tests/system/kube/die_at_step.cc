// Kills the process that preloads it at step number $DIE_AT_STEP, counted from 1. A step is a call
// that changes a file, on any thread but the first, which only starts and ends the program.

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace {

void step() {
    static std::atomic<long> taken;
    const char* last = getenv("DIE_AT_STEP");
    if (gettid() != getpid() && last != nullptr && ++taken == strtol(last, nullptr, 10))
        raise(SIGKILL);
}

template <typename... Arguments>
int after_a_step(const char* name, Arguments... arguments) {
    step();
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int mkdir(const char* path, mode_t mode) noexcept {
    return after_a_step("mkdir", path, mode);
}

// It follows the making of each file.
int fchmod(int fd, mode_t mode) noexcept {
    return after_a_step("fchmod", fd, mode);
}

int unlink(const char* path) noexcept {
    return after_a_step("unlink", path);
}

int rename(const char* from, const char* to) noexcept {
    const int result = after_a_step("rename", from, to);
    step();
    return result;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
