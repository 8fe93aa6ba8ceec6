#include "sim/daemon/command.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "sim/protocol.h"

namespace verbshare::sim {
namespace {

sigset_t command_signals() {
    sigset_t set;
    sigemptyset(&set);
    for (const int signal :
         {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH}) {
        sigaddset(&set, signal);
    }
    return set;
}

void append_to_variable(const char* name, const std::string& item) {
    const char* others = getenv(name);
    const std::string before =
        others != nullptr && *others != '\0' ? others + std::string(":") : "";
    setenv(name, (before + item).c_str(), 1);
}

[[noreturn]] void become(const std::vector<std::string>& command, const Directory& directory,
                         const Inherited& inherited) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    umask(inherited.umask);
    setrlimit(RLIMIT_NOFILE, &inherited.open_files);
    sigprocmask(SIG_SETMASK, &inherited.blocked, nullptr);

    // The shim stands in for the kernel, so it goes after every other preload.
    append_to_variable("LD_PRELOAD", directory.shim());
    // Otherwise a program built with AddressSanitizer refuses to start behind a preload.
    append_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
    setenv("SYSFS_PATH", directory.sys().c_str(), 1);
    setenv(kDirectoryVariable, directory.root().c_str(), 1);

    std::vector<char*> argv;
    argv.reserve(command.size() + 1);
    for (const std::string& word : command) {
        argv.push_back(const_cast<char*>(word.c_str()));
    }
    argv.push_back(nullptr);
    execvp(argv[0], argv.data());
    const int error = errno;
    fprintf(stderr, "verbshare-sim: cannot run %s: %s\n", argv[0], describe_errno(error));
    _exit(error == ENOENT ? 127 : 126);
}

}  // namespace

Inherited prepare_process(bool runs_command) {
    Inherited inherited{umask(022)};
    getrlimit(RLIMIT_NOFILE, &inherited.open_files);
    const rlimit raised{inherited.open_files.rlim_max, inherited.open_files.rlim_max};
    setrlimit(RLIMIT_NOFILE, &raised);
    sigset_t held = command_signals();
    if (!runs_command) sigemptyset(&held);
    sigaddset(&held, SIGPIPE);
    sigprocmask(SIG_BLOCK, &held, &inherited.blocked);
    // If it is ignored, there is no status to wait for.
    signal(SIGCHLD, SIG_DFL);
    return inherited;
}

Result<int> run_command(EventLoop& loop, const Directory& directory,
                        const std::vector<std::string>& command, const Inherited& inherited) {
    if (directory.shim().native().find_first_of(": ") != std::string::npos) {
        return fail(EINVAL, "LD_PRELOAD cannot hold ", directory.shim())
            .with_fix("set TMPDIR to a path without spaces or colons");
    }
    const sigset_t set = command_signals();
    const Fd signals(signalfd(-1, &set, SFD_CLOEXEC));
    const pid_t child = signals ? fork() : -1;
    if (child < 0) return fail_errno("cannot start ", command[0]);
    if (child == 0) become(command, directory, inherited);

    int status = 0;
    const auto watch = loop.when_readable(signals.get(), [&] {
        signalfd_siginfo info{};
        if (read(signals.get(), &info, sizeof info) != sizeof info) return;
        if (info.ssi_signo == SIGCHLD) {
            if (waitpid(child, &status, WNOHANG) == child) loop.stop();
        } else if (info.ssi_code != SI_KERNEL) {  // a terminal signals the command itself
            kill(child, static_cast<int>(info.ssi_signo));
        }
    });
    if (!watch) return watch.error();
    loop.run();
    return status;
}

void exit_like(int wait_status) {
    if (WIFEXITED(wait_status)) exit(WEXITSTATUS(wait_status));
    const int number = WTERMSIG(wait_status);
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, nullptr);
    raise(number);
    _exit(128 + number);
}

}  // namespace verbshare::sim
