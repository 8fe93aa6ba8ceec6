#pragma once

#include <functional>
#include <memory>

namespace verbshare {

// Runs jobs in order, away from the event loop. It has a thread only while it has work, so a node
// with hundreds of idle devices has no threads for them. Jobs outlive the Strand.
class Strand {
public:
    Strand();

    // Any thread may call it. The job is destroyed on the strand's thread.
    void post(std::function<void()> job);
    // Tries again to get a thread, if the system refused one.
    void revive();

private:
    struct Queue;
    std::shared_ptr<Queue> queue_;
};

}  // namespace verbshare
