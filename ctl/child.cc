#include "ctl/child.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "ctl/terminal.h"

namespace verbshare::ctl {
namespace {

// All but those of job control, which must stop this process too.
sigset_t signals_to_wait_for() {
    sigset_t signals;
    sigfillset(&signals);
    for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU}) {
        sigdelset(&signals, signal);
    }
    return signals;
}

// A terminal signals its whole foreground group, so the child has these already.
bool came_from_terminal(const siginfo_t& info) {
    return info.si_code == SI_KERNEL &&
           (info.si_signo == SIGINT || info.si_signo == SIGQUIT || info.si_signo == SIGWINCH);
}

int forward_signals_until_exit(pid_t child, const sigset_t& signals) {
    while (true) {
        siginfo_t info{};
        if (sigwaitinfo(&signals, &info) < 0) continue;
        if (info.si_signo == SIGCHLD) {
            int status = 0;
            if (waitpid(child, &status, WNOHANG) == child) return status;
        } else if (!came_from_terminal(info)) {
            kill(child, info.si_signo);
        }
    }
}

}  // namespace

void exec(const std::vector<std::string>& command) {
    std::vector<char*> argv;
    argv.reserve(command.size() + 1);
    for (const std::string& argument : command) {
        argv.push_back(const_cast<char*>(argument.c_str()));
    }
    argv.push_back(nullptr);
    execvp(argv[0], argv.data());
    const Error error = fail_errno("cannot run ", command[0]);
    complain(error.message.view());
    _exit(error.code == ENOENT ? 127 : 126);
}

Result<int> run_child(const std::vector<std::string>& command) {
    // If it were left ignored, the kernel would discard the child's status.
    signal(SIGCHLD, SIG_DFL);
    const sigset_t signals = signals_to_wait_for();
    sigset_t inherited;
    sigprocmask(SIG_BLOCK, &signals, &inherited);

    const pid_t parent = getpid();
    const pid_t child = fork();
    if (child < 0) return fail_errno("cannot start ", command[0]);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent) _exit(1);
        sigprocmask(SIG_SETMASK, &inherited, nullptr);
        exec(command);
    }
    // They stay blocked: one that comes late must not replace the child's status.
    return forward_signals_until_exit(child, signals);
}

int end_like(int wait_status) {
    if (WIFEXITED(wait_status)) return WEXITSTATUS(wait_status);
    const int fatal = WTERMSIG(wait_status);
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    signal(fatal, SIG_DFL);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, fatal);
    sigprocmask(SIG_UNBLOCK, &only, nullptr);
    raise(fatal);
    return 128 + fatal;  // a container's first process cannot kill itself
}

}  // namespace verbshare::ctl
