#include "proto/take_over.h"

#include <poll.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstring>

#include "base/host/log.h"
#include "base/unix_socket.h"
#include "proto/control_channel.h"

namespace verbshare {
namespace {

Result<> wait_until_ready(int socket, short events) {
    pollfd waited{socket, events};
    if (TEMP_FAILURE_RETRY(poll(&waited, 1, kTakeOverTimeout / std::chrono::milliseconds(1))) > 0)
        return {};
    return fail(ETIME, "it did not answer within ", kTakeOverTimeout.count(), " s");
}

struct flock byte_of(uint64_t generation, short type) {
    return {.l_type = type,
            .l_whence = SEEK_SET,
            .l_start = static_cast<off_t>(generation % INT64_MAX),
            .l_len = 1};
}

}  // namespace

pb::Claim TakeOverOptions::claim() const {
    pb::Claim claim;
    claim.set_generation(generation);
    claim.set_stood_down(stood_down);
    return claim;
}

void TakeOverOptions::note_stood_down() {
    stood_down = true;
    prctl(PR_SET_NAME, program_invocation_short_name);
}

void stand_down(const TakeOverOptions& options) {
    std::vector<const char*> arguments = options.command_line;
    if (!options.stood_down) arguments.push_back("--stood-down");
    arguments.push_back(nullptr);
    execv("/proc/self/exe", const_cast<char* const*>(arguments.data()));
    log::error("cannot stand down", {{"reason", describe_errno(errno)}});
    std::_Exit(1);
}

// Each batch of fds goes with one byte, and a message has more bytes than batches.
Result<> send_with_fds(int socket, const google::protobuf::MessageLite& message,
                       const std::vector<int>& fds) {
    const std::string framed = frame(message);
    std::span<const int> unsent_fds = fds;
    for (auto unsent = std::as_bytes(std::span(framed)); !unsent.empty();) {
        if (auto ready = wait_until_ready(socket, POLLOUT); !ready) return ready;
        const auto batch = unsent_fds.first(std::min(unsent_fds.size(), kMaxPassedFds));
        // A socket that can be written has room for this much.
        const auto bytes = unsent.first(std::min<size_t>(unsent.size(), batch.empty() ? 2048 : 1));
        if (auto sent = send_message(socket, bytes, batch); !sent) return sent;
        unsent = unsent.subspan(bytes.size());
        unsent_fds = unsent_fds.subspan(batch.size());
    }
    return {};
}

// It reads no byte of the next message.
Result<std::vector<Fd>> receive_with_fds(int socket, google::protobuf::MessageLite& message) {
    std::string received;
    std::vector<Fd> fds;
    std::array<char, 16384> block;
    while (true) {
        uint32_t size = 0;
        if (received.size() >= sizeof size) memcpy(&size, received.data(), sizeof size);
        const size_t wanted = std::min(block.size(), sizeof size + size - received.size());
        if (auto ready = wait_until_ready(socket, POLLIN); !ready) return ready.error();
        auto part = receive_message(socket, std::as_writable_bytes(std::span(block).first(wanted)));
        if (!part || part->size == 0) return fail(ECONNRESET, "it hung up");
        if (part->lost_fds) {
            return fail(EMFILE, "cannot receive its fds")
                .with_fix("check the limit of open files, and the node's security policy");
        }
        std::move(part->fds.begin(), part->fds.begin() + part->fd_count, std::back_inserter(fds));
        received.append(block.data(), part->size);
        const auto whole = take_frame(received, message);
        if (!whole) return whole.error();
        if (*whole) return fds;
    }
}

void wait_for_peer(int socket) {
    pollfd waited{socket, POLLIN};
    TEMP_FAILURE_RETRY(poll(&waited, 1, -1));
}

void Successors::add(Fd connection) {
    const auto added = successors_.insert(successors_.end(), {std::move(connection)});
    auto watch = loop_.when_readable(added->connection.get(), [this, added] { hear(added); });
    if (watch) added->watch = std::move(*watch);
    if (!watch) successors_.erase(added);
}

void Successors::hear(std::list<Successor>::iterator successor) {
    const int socket = successor->connection.get();
    pb::Claim claim;
    // One who waits has nothing to say but that it has gone.
    const bool claimed = !successor->waits_as && receive_with_fds(socket, claim);
    const bool must_wait = claim.stood_down() || claim.generation() < generation_;
    if (claimed && must_wait) {
        pb::Answer answer;
        answer.set_wait(true);
        successor->waits_as = claim.generation();
        if (send_with_fds(socket, answer)) return;
    }
    successor->watch.reset();
    Fd connection = std::move(successor->connection);
    successors_.erase(successor);
    if (claimed && !must_wait) give_way_(std::move(connection));
}

std::vector<int> Successors::waiting() const {
    std::multimap<uint64_t, int, std::greater<>> by_generation;
    for (const Successor& successor : successors_) {
        if (successor.waits_as)
            by_generation.emplace(*successor.waits_as, successor.connection.get());
    }
    std::vector<int> connections;
    connections.reserve(by_generation.size());
    for (const auto& [generation, connection] : by_generation) {
        connections.push_back(connection);
    }
    return connections;
}

Result<Fd> announce_agent(const StateDir& state, uint64_t generation) {
    auto directory = open_file(state.root.c_str(), O_RDONLY | O_DIRECTORY);
    struct flock lock = byte_of(generation, F_RDLCK);
    if (!directory || fcntl(directory->get(), F_OFD_SETLK, &lock) == 0) return directory;
    return fail_errno("cannot lock ", state.root);
}

Result<> check_own_agent(const StateDir& state, uint64_t generation) {
    if (generation == 0) return {};
    const auto directory = open_file(state.root.c_str(), O_RDONLY | O_DIRECTORY);
    if (!directory) return directory.error();
    struct flock lock = byte_of(generation, F_WRLCK);
    if (fcntl(directory->get(), F_OFD_GETLK, &lock) != 0)
        return fail_errno("cannot read the locks of ", state.root);
    if (lock.l_type != F_UNLCK) return {};
    return fail(EAGAIN, "the agent of generation ", generation, " has not taken over")
        .with_fix("see the log of this pod's agent");
}

}  // namespace verbshare
