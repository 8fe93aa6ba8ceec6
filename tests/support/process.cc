#include "tests/support/process.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/unix_socket.h"
#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (const std::string& text : strings) {
        pointers.push_back(const_cast<char*>(text.c_str()));
    }
    pointers.push_back(nullptr);
    return pointers;
}

std::vector<std::string> merged_with_own(const Environment& environment) {
    std::vector<std::string> entries;
    for (char** own = environ; *own != nullptr; ++own) {
        const std::string entry = *own;
        if (!environment.contains(entry.substr(0, entry.find('=')))) entries.push_back(entry);
    }
    for (const auto& [name, value] : environment) {
        entries.push_back(std::string(name).append("=").append(value));
    }
    return entries;
}

}  // namespace

Path build_dir() {
    return install_prefix().parent_path();
}

Path source_dir() {
    return std::filesystem::canonical(build_dir() / "tests/source");
}

std::string program(const std::string& name) {
    return build_dir() / "bin" / name;
}

std::string test_program(const std::string& name) {
    return build_dir() / "tests/bin" / name;
}

Process::Process(const Command& command, const Environment& environment)
    : output_(memfd_create("output", MFD_CLOEXEC)) {
    std::array<int, 2> ends{};
    if (!output_ || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        must(Result<>(fail_errno("cannot start ", command[0])));
    }
    input_.reset(ends[0]);
    const Fd childs_input(ends[1]);
    fcntl(output_.get(), F_SETFL, O_APPEND);
    const std::vector<std::string> entries = merged_with_own(environment);
    const std::vector<char*> argv = pointers_to(command);
    const std::vector<char*> envp = pointers_to(entries);

    pid_ = fork();
    if (pid_ < 0) must(Result<>(fail_errno("fork")));
    if (pid_ == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(childs_input.get(), STDIN_FILENO);
        dup2(output_.get(), STDOUT_FILENO);
        dup2(output_.get(), STDERR_FILENO);
        execvpe(argv[0], argv.data(), envp.data());
        perror(argv[0]);
        _exit(127);
    }
    setpgid(pid_, pid_);
}

Process::~Process() {
    if (!status_ || kill(-pid_, 0) == 0) kill(-pid_, SIGKILL);
    if (!status_) waitpid(pid_, nullptr, 0);
}

std::string Process::output() const {
    return must(read_file("/proc/self/fd/" + std::to_string(output_.get()), 1 << 28));
}

bool Process::says(std::string_view text) {
    const auto said = [&] { return output().find(text) != std::string::npos; };
    return eventually([&] { return said() || !running(); }) && said();
}

void Process::send(std::string_view input) {
    must(send_message(input_.get(), std::as_bytes(std::span(input))));
}

bool Process::running() {
    int status = 0;
    if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
        status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    return !status_;
}

int Process::wait() {
    if (!eventually([this] { return !running(); }, std::chrono::seconds(180))) {
        throw std::runtime_error("the process did not end; its output:\n" + output());
    }
    return *status_;
}

int Process::stop(int signal) {
    if (running()) kill(-pid_, signal);
    return wait();
}

Outcome run(const Command& command, const Environment& environment) {
    Process process(command, environment);
    process.close_input();
    const int status = process.wait();
    return {status, process.output()};
}

}  // namespace verbshare::test
