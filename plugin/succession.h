#pragma once

#include <atomic>

#include "proto/take_over.h"

namespace verbshare::plugin {

// How one plugin follows another, over the socket `plugin` in the state directory. All that they
// share is on disk, so the old one only has to stand down when the new one is ready.
class Succession {
public:
    // `asked_to_go` is called on the loop, and should end in stand_down().
    Succession(EventLoop& loop, const StateDir& state, const TakeOverOptions& options,
               std::function<void()> asked_to_go);

    // For the new plugin. Asks the running one to go, on a thread of its own, until `try_to_serve`
    // returns true on the loop. Then `afterwards` runs on that thread.
    Result<> take_over(std::function<bool()> try_to_serve, std::function<void()> afterwards);
    // While another plugin serves. Passes if this one has done its part, and can only wait.
    Result<> check_waiting() const;
    Result<> check_own_agent() const;

    // For the one that serves. If it cannot listen, its successor waits for it to end.
    void listen();
    void stop_listening();

private:
    Clock::duration ask();
    void accept_successor();

    EventLoop& loop_;
    const StateDir& state_;
    const Path socket_path_ = state_.root / "plugin";
    const TakeOverOptions& options_;
    std::atomic<bool> must_wait_ = options_.stood_down;
    Successors successors_;
    Fd successor_;  // its end tells the new plugin to begin
    Fd listener_;
    Fd socket_file_;
    EventLoop::Subscription accepting_;
};

}  // namespace verbshare::plugin
