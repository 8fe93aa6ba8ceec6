#pragma once

#include <atomic>
#include <vector>

#include "agent/worker.h"
#include "base/fd.h"

namespace verbshare {

// Counts and closes the fds that one grant's pod has put into the agent. Closing such an fd can
// block (a lingering socket, a FUSE file, or a connection with those in its queue), so it is done
// by a Worker that serves this grant alone. Any thread may call it.
class FdCloser {
public:
    void count(size_t fds) { *held_ += fds; }
    // Those that were counted and are not yet closed.
    size_t held() const { return *held_; }

    // For fds that were counted.
    void dispose(std::vector<Fd> fds);
    void dispose(Fd fd);
    // For those that are known to close at once, which the caller does.
    void uncount(size_t fds) { *held_ -= fds; }

private:
    Worker worker_{Worker::Kind::kBackground};
    std::shared_ptr<std::atomic<size_t>> held_ = std::make_shared<std::atomic<size_t>>();
};

// The fds of one message from a pod.
struct ReceivedFds {
    explicit ReceivedFds(FdCloser closer) : closer(std::move(closer)) {}
    ReceivedFds(const ReceivedFds&) = delete;
    ~ReceivedFds();

    FdCloser closer;
    // Checked to be grants' records. Closed at once, because the holds on them must end with the
    // pod.
    std::vector<Fd> records;
    std::vector<Fd> unchecked;
};

}  // namespace verbshare
