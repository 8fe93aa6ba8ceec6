#include "ctl/private_agent.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/host/exec.h"

namespace verbshare::ctl {
namespace {

Result<Path> make_temporary_directory() {
    const char* chosen = getenv("TMPDIR");
    const Path parent = chosen != nullptr && chosen[0] == '/' ? chosen : "/tmp";
    std::string name = parent / "verbshare-XXXXXX";
    // The command may change user, so others must be able to pass through.
    if (mkdtemp(name.data()) == nullptr || chmod(name.c_str(), 0711) != 0) {
        const Error error = fail_errno("cannot make a directory in ", parent);
        return error.with_fix("set TMPDIR to one that can be written");
    }
    return Path(name);
}

[[noreturn]] void become_supervisor(const Path& directory, int lifeline, int log) {
    // A signal for the command's group, such as Ctrl-C, must not take its agent away first.
    setsid();
    Child agent;
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);

    const auto started = agent.start([&] {
        exec_command({install_prefix() / "bin/verbshare-agent", "--state-dir", directory / "state",
                      "--config", directory / "config.yaml", "--log-level", "error"});
    });
    if (started) {
        std::array<pollfd, 2> ends{{{lifeline, POLLIN}, {agent.signals(), POLLIN}}};
        TEMP_FAILURE_RETRY(poll(ends.data(), ends.size(), -1));
        // Its state is about to be removed, and the kernel returns its pages.
        agent.kill_and_wait();
    } else {
        fprintf(stderr, "%s\n", started.error().message.c_str());
    }
    remove_tree(directory);
    _exit(0);
}

}  // namespace

Result<std::unique_ptr<PrivateAgent>> PrivateAgent::start(const Config& config) {
    std::unique_ptr<PrivateAgent> agent(new PrivateAgent);
    auto directory = make_temporary_directory();
    if (!directory) return directory.error();
    agent->directory_ = *directory;
    const auto written =
        replace_file(*directory / "config.yaml", format_config(config, ConfigSyntax::kYaml), 0600);
    if (!written) return written.error();

    agent->log_.reset(memfd_create("agent-log", MFD_CLOEXEC));
    std::array<int, 2> ends{};
    if (!agent->log_ || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        return fail_errno("cannot start an agent");
    }
    agent->lifeline_.reset(ends[0]);
    const Fd supervisors_end(ends[1]);
    agent->supervisor_ = fork();
    if (agent->supervisor_ < 0) return fail_errno("cannot start an agent");
    if (agent->supervisor_ == 0) {
        agent->lifeline_.reset();
        become_supervisor(*directory, supervisors_end.get(), agent->log_.get());
    }
    return agent;
}

PrivateAgent::~PrivateAgent() {
    lifeline_.reset();
    if (supervisor_ > 0) TEMP_FAILURE_RETRY(waitpid(supervisor_, nullptr, 0));
    if (!directory_.empty()) remove_tree(directory_);
}

std::optional<Error> PrivateAgent::failure() const {
    pollfd supervisor{lifeline_.get(), POLLIN};
    if (poll(&supervisor, 1, 0) <= 0) return std::nullopt;
    lseek(log_.get(), 0, SEEK_SET);
    const auto log = read_to_end(log_.get(), 1 << 20);
    std::string last = log ? log->substr(0, log->find_last_not_of('\n') + 1) : "";
    last.erase(0, last.rfind('\n') + 1);
    return fail(ECHILD, "the private agent ended", last.empty() ? "" : ": ", last);
}

}  // namespace verbshare::ctl
