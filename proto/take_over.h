#pragma once

#include <list>
#include <vector>

#include "base/host/event_loop.h"
#include "proto/state_dir.h"
#include "proto/take_over.pb.h"

// What the agent's take-over and the plugin's have in common. See take_over.proto.
namespace verbshare {

struct TakeOverOptions {
    bool asked = false;
    uint64_t generation = 0;
    bool stood_down = false;
    std::vector<const char*> command_line;

    bool enabled() const { return asked || stood_down; }
    pb::Claim claim() const;

    // `app` is a CLI::App.
    void add_to(auto& app, int argc, char** argv) {
        command_line.assign(argv, argv + argc);
        app.add_flag("--take-over", asked, "Replace the one that is running, with no gap");
        app.add_option("--generation", generation,
                       "With --take-over: wait for one of a greater generation to end")
            ->envname("VERBSHARE_GENERATION");
        // stand_down() passes it. The kernel has then named the process "exe".
        app.add_flag_callback("--stood-down", [this] { note_stood_down(); })->group("");
    }

private:
    void note_stood_down();
};

// Starts this program afresh in the same process, where it waits for its successor to end. So a
// daemon that has stood down holds nothing, and needs no way back but its usual start.
[[noreturn]] void stand_down(const TakeOverOptions& options);

// These wait for the peer, but fail after kTakeOverTimeout without a byte.
inline constexpr std::chrono::seconds kTakeOverTimeout{5};
Result<> send_with_fds(int socket, const google::protobuf::MessageLite& message,
                       const std::vector<int>& fds = {});
Result<std::vector<Fd>> receive_with_fds(int socket, google::protobuf::MessageLite& message);
// Until there is something to read, or the peer has gone.
void wait_for_peer(int socket);

// The running daemon's side: hears the claims, and keeps those who must wait.
class Successors {
public:
    // Gets the connection of one who is to have the node now.
    using GiveWay = std::function<void(Fd)>;

    Successors(EventLoop& loop, uint64_t generation, GiveWay give_way)
        : loop_(loop), generation_(generation), give_way_(std::move(give_way)) {}

    void add(Fd connection);
    // The connections of those who wait, the greatest generation first.
    std::vector<int> waiting() const;

private:
    struct Successor {
        Fd connection;
        EventLoop::Subscription watch;
        std::optional<uint64_t> waits_as;  // its generation
    };

    void hear(std::list<Successor>::iterator successor);

    EventLoop& loop_;
    const uint64_t generation_;
    const GiveWay give_way_;
    std::list<Successor> successors_;
};

// An agent that serves, or waits its turn, keeps a read lock on the state directory at the byte of
// its generation. That is how a plugin knows that the agent of its own pod has got so far.
Result<Fd> announce_agent(const StateDir& state, uint64_t generation);
// It passes for generation 0, which is of no pod.
Result<> check_own_agent(const StateDir& state, uint64_t generation);

}  // namespace verbshare
