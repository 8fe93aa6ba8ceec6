#include "sim/daemon/command.h"

#include <sys/stat.h>

#include "base/host/exec.h"
#include "sim/protocol.h"

namespace verbshare::sim {
namespace {

void append_to_variable(const char* name, const std::string& item) {
    const char* others = getenv(name);
    const std::string before =
        others != nullptr && *others != '\0' ? others + std::string(":") : "";
    setenv(name, (before + item).c_str(), 1);
}

[[noreturn]] void become(const std::vector<std::string>& command, const Directory& directory,
                         const Inherited& inherited) {
    umask(inherited.umask);
    setrlimit(RLIMIT_NOFILE, &inherited.open_files);

    // The shim stands in for the kernel, so it goes after every other preload.
    append_to_variable("LD_PRELOAD", directory.shim());
    // Otherwise a program built with AddressSanitizer refuses to start behind a preload.
    append_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
    setenv("SYSFS_PATH", directory.sys().c_str(), 1);
    setenv(kDirectoryVariable, directory.root().c_str(), 1);
    exec_command(command);
}

}  // namespace

Inherited prepare_process() {
    Inherited inherited{umask(022)};
    getrlimit(RLIMIT_NOFILE, &inherited.open_files);
    const rlimit raised{inherited.open_files.rlim_max, inherited.open_files.rlim_max};
    setrlimit(RLIMIT_NOFILE, &raised);
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGPIPE);
    sigprocmask(SIG_BLOCK, &held, nullptr);
    return inherited;
}

Result<int> run_command(Child& child, EventLoop& loop, const Directory& directory,
                        const std::vector<std::string>& command, const Inherited& inherited) {
    if (directory.shim().native().find_first_of(": ") != std::string::npos) {
        return fail(EINVAL, "LD_PRELOAD cannot hold ", directory.shim())
            .with_fix("set TMPDIR to a path without spaces or colons");
    }
    const auto started = child.start([&] { become(command, directory, inherited); });
    if (!started) return started.error();
    std::optional<int> status;
    const auto watch = loop.when_readable(child.signals(), [&] {
        status = child.relay();
        if (status) loop.stop();
    });
    if (!watch) return watch.error();
    loop.run();
    return *status;
}

}  // namespace verbshare::sim
