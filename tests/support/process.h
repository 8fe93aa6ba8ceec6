#pragma once

#include <sys/types.h>

#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/host/files.h"

namespace verbshare::test {

using Command = std::vector<std::string>;
using Environment = std::map<std::string, std::string>;  // added to the test's own

// Paths in the build and source trees.
Path build_dir();
Path source_dir();
std::string program(const std::string& name);       // in bin/
std::string test_program(const std::string& name);  // in tests/bin/

// A child in a process group of its own, which is killed with this object.
class Process {
public:
    explicit Process(const Command& command, const Environment& environment = {});
    Process(const Process&) = delete;
    ~Process();

    pid_t pid() const { return pid_; }
    // All that it has written to stdout and stderr.
    std::string output() const;
    // Waits until it has written `text`. False if it ends without doing so.
    bool says(std::string_view text);
    void send(std::string_view input);
    void close_input() { input_.reset(); }

    bool running();
    // Its exit status, or 128 plus the signal. Throws if it does not end.
    int wait();
    // Signals the whole group, then waits.
    int stop(int signal = SIGKILL);

private:
    pid_t pid_ = -1;
    Fd input_;
    Fd output_;
    std::optional<int> status_;
};

struct Outcome {
    int status;
    std::string output;
};

// Runs a command to its end, with no input.
Outcome run(const Command& command, const Environment& environment = {});

}  // namespace verbshare::test
