#include "base/child.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

namespace verbshare {
namespace {

// All but those that stop a background job at the terminal, which must stop this process too.
sigset_t relayed_signals() {
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    return signals;
}

// A terminal signals its whole foreground group, which the child may have left. Only its hang-up is
// for the session's leader alone.
bool child_has_it_too(pid_t child, const signalfd_siginfo& info) {
    const uint32_t number = info.ssi_signo;
    return info.ssi_code == SI_KERNEL && getpgid(child) == getpgrp() &&
           (number == SIGINT || number == SIGQUIT || number == SIGWINCH || number == SIGTSTP ||
            (number == SIGHUP && getsid(0) != getpid()));
}

// Lets a blocked signal take its course here.
void suffer(int number) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &only, nullptr);
    sigprocmask(SIG_BLOCK, &only, nullptr);
}

// As a container's first process this one also inherits orphans, which it reaps.
std::optional<int> reap(pid_t child) {
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (ended == child) return status;
    }
    return std::nullopt;
}

}  // namespace

Child::Child() {
    const sigset_t signals = relayed_signals();
    sigprocmask(SIG_BLOCK, &signals, &inherited_mask_);
}

Result<> Child::fork_child() {
    const sigset_t signals = relayed_signals();
    signals_.reset(signalfd(-1, &signals, SFD_CLOEXEC));
    if (!signals_) return fail_errno("cannot start a process: signalfd");
    // While it is ignored, the kernel discards the child's status.
    const auto inherited_action = signal(SIGCHLD, SIG_DFL);
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ < 0) return fail_errno("cannot start a process");
    if (pid_ > 0) return {};

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) raise(SIGKILL);
    signal(SIGCHLD, inherited_action);
    sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
    return {};
}

std::optional<int> Child::relay() {
    signalfd_siginfo info{};
    if (read(signals_.get(), &info, sizeof info) != sizeof info) return std::nullopt;
    const auto number = static_cast<int>(info.ssi_signo);
    if (number == SIGCHLD) return reap(pid_);
    // Such as the SIGPIPE of a write of our own.
    const bool ours = static_cast<pid_t>(info.ssi_pid) == getpid();
    if (!ours && !child_has_it_too(pid_, info)) kill(pid_, number);
    // A shell takes the job to have stopped when this process has.
    if (number == SIGTSTP) suffer(number);
    return std::nullopt;
}

int Child::wait() {
    while (true) {
        if (const auto status = relay()) return *status;
    }
}

void Child::kill_and_wait() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
}

void exec_command(char* const* command, void (*complain)(std::string_view)) {
    execvp(command[0], command);
    const Error error = fail_errno("cannot run ", command[0]);
    complain(error.message.view());
    _exit(error.code == ENOENT ? 127 : 126);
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

}  // namespace verbshare
