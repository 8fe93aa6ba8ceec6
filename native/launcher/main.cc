// `verbshare`: the command that each grant mounts into its container.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "native/launcher/doctor.h"
#include "native/launcher/exec.h"
#include "native/launcher/info.h"
#include "native/preload/complain.h"

namespace verbshare::launcher {
namespace {

// Otherwise one of the lease's fds would take that number, and get what is written to it.
void occupy_standard_streams() {
    for (int fd = 0; fd <= 2; ++fd) {
        if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
    }
}

// The kernel discards a signal that a container's first process neither handles nor blocks. After
// this, one that asks it to end does so, until there is a command to pass it to.
void end_on_signals_as_first_process() {
    if (getpid() != 1) return;
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
        struct sigaction action {};
        if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
        action.sa_handler = [](int caught) { _exit(128 + caught); };
        sigaction(number, &action, nullptr);
    }
}

Result<int> perform(const Arguments& arguments) {
    switch (arguments.action) {
        case Action::kExec:
            return exec(arguments);
        case Action::kDoctor:
            return run_doctor(arguments.json) ? 0 : kExitFailure;
        case Action::kInfo:
            if (auto printed = print_info(arguments.json); !printed) return printed.error();
            break;
        case Action::kVersion:
            puts("verbshare " VERBSHARE_VERSION);
            break;
        case Action::kHelp:
            fputs(help_text(), stdout);
            break;
    }
    return 0;
}

}  // namespace
}  // namespace verbshare::launcher

int main(int argc, char** argv) {
    using namespace verbshare;
    using namespace verbshare::launcher;
    end_on_signals_as_first_process();
    occupy_standard_streams();
    const auto arguments = parse_arguments({argv + 1, argv + std::max(argc, 1)});
    if (!arguments) {
        complain(Text<799>(arguments.error().message, " (see verbshare --help)").view());
        return kExitUsage;
    }
    auto status = perform(*arguments);
    if (fflush(stdout) != 0 || ferror(stdout) != 0) status = fail(EIO, "cannot write to stdout");
    if (status) return *status;
    complain(status.error().message.view());
    return kExitFailure;
}
