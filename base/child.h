#pragma once

#include <csignal>

#include "base/fd.h"

namespace verbshare {

// A command that this process stands in for: it gets this process's signals, and is killed if this
// process is. The launcher uses it too, so it needs no C++ runtime.
//
// The command stays in our process group, so that job control and a kill of the group reach all of
// its descendants. The price is that a signal which a process sends to the whole group reaches it
// twice: the kernel does not say whether a signal was sent to the group or to us alone.
class Child {
public:
    // From here on signals wait for the command. They stay blocked to the end of the process, so
    // that a late one cannot replace its status.
    Child();

    // Forks. The child calls `become`, with the signal state that this process was given, and must
    // not return from it.
    template <typename Become>
    Result<> start(Become become) {
        if (auto forked = fork_child(); !forked) return forked;
        if (pid_ == 0) become();
        return {};
    }

    // Readable when relay() would not block.
    int signals() const { return signals_.get(); }
    // Passes one signal on. Returns the command's wait status once it has ended.
    std::optional<int> relay();
    // Relays until then.
    int wait();
    void kill_and_wait();

private:
    Result<> fork_child();

    sigset_t inherited_mask_{};
    Fd signals_;
    pid_t pid_ = -1;
};

// Replaces this process. If it cannot, says why and exits as a shell would: 127 or 126.
[[noreturn]] void exec_command(char* const* command, void (*complain)(std::string_view));

// Ends this process by the signal that ended the child, if one did. Otherwise returns its status.
int end_like(int wait_status);

}  // namespace verbshare
