#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/result.h"

namespace verbshare {

// Runs jobs in order, away from the event loop. This is the agent's only way to use a thread.
//
// Workers borrow their threads, so an idle one has none. If the system refuses a thread, the jobs
// wait for the next one that comes free or can be made. Jobs outlive their Worker.
class Worker {
public:
    enum class Kind : uint8_t {
        // Never waits for another Worker. There is one for each device, and a few more.
        kPrompt,
        // These may be many, so they share one thread, and get more only while those are stuck.
        kBackground,
    };

    // Starts the thread that finds threads for waiting jobs. Call it once.
    static Result<> start_supervisor();

    explicit Worker(Kind kind);

    // Any thread may call it. The job is destroyed on the worker's thread.
    void post(std::function<void()> job) const;

    struct Queue;

private:
    std::shared_ptr<Queue> queue_;
};

}  // namespace verbshare
