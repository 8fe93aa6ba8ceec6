#include "native/launcher/child.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "native/preload/complain.h"

namespace verbshare::launcher {
namespace {

sigset_t only(int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

// A terminal signals its whole foreground group, which the child may have left. Only its hang-up is
// for the session's leader alone.
bool child_has_it_too(pid_t child, const siginfo_t& info) {
    return info.si_code == SI_KERNEL && getpgid(child) == getpgrp() &&
           (info.si_signo == SIGINT || info.si_signo == SIGQUIT || info.si_signo == SIGWINCH ||
            info.si_signo == SIGTSTP || (info.si_signo == SIGHUP && getsid(0) != getpid()));
}

// Lets a blocked signal take its course here.
void suffer(int number) {
    const sigset_t set = only(number);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &set, nullptr);
    sigprocmask(SIG_BLOCK, &set, nullptr);
}

// As a container's first process this one also inherits orphans, which it reaps.
std::optional<int> reap(pid_t child) {
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (ended == child) return status;
    }
    return std::nullopt;
}

int relay_signals(pid_t child, const sigset_t& signals) {
    while (true) {
        siginfo_t info{};
        const int number = sigwaitinfo(&signals, &info);
        if (number == SIGCHLD) {
            if (const auto status = reap(child)) return *status;
        } else if (number > 0) {
            if (!child_has_it_too(child, info)) kill(child, number);
            // A shell takes the job to have stopped when this process has.
            if (number == SIGTSTP) suffer(number);
        }
    }
}

[[noreturn]] void become(char* const* command, pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) raise(SIGKILL);
    execvp(command[0], command);
    const Error error = fail_errno("cannot run ", command[0]);
    complain(error.message.view());
    _exit(error.code == ENOENT ? 127 : 126);
}

}  // namespace

void end_on_signals_as_first_process() {
    if (getpid() != 1) return;
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
        struct sigaction action {};
        if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
        action.sa_handler = [](int caught) { _exit(128 + caught); };
        sigaction(number, &action, nullptr);
    }
}

Result<int> run_child(char* const* command) {
    // They stay blocked to the end, so that a late one cannot replace the child's status.
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    sigset_t inherited_mask;
    sigprocmask(SIG_BLOCK, &signals, &inherited_mask);
    // While it is ignored, the kernel discards the child's status.
    const auto inherited_action = signal(SIGCHLD, SIG_DFL);

    const pid_t parent = getpid();
    const pid_t child = fork();
    if (child < 0) return fail_errno("cannot start ", command[0]);
    if (child > 0) return relay_signals(child, signals);
    signal(SIGCHLD, inherited_action);
    sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    become(command, parent);
}

int end_like(int wait_status) {
    if (WIFEXITED(wait_status)) return WEXITSTATUS(wait_status);
    const int number = WTERMSIG(wait_status);
    // Our core would replace the child's.
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    prctl(PR_SET_DUMPABLE, 0);
    signal(number, SIG_DFL);
    suffer(number);
    return 128 + number;  // a container's first process survives its own signals
}

}  // namespace verbshare::launcher
