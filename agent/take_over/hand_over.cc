// The old agent's side of proto/take_over.proto. It holds up the event loop from start to end, so
// no job begins, and the books stay as they were sent.

#include "agent/take_over/hand_over.h"

#include <sys/syscall.h>

#include <future>

#include "agent/agent.h"
#include "agent/take_over/books.h"
#include "base/host/log.h"

namespace verbshare {
namespace {

// For a device's running job. The successor asks again, and by then the others have had a turn.
constexpr std::chrono::milliseconds kPatienceWithJobs{250};

struct BookToSend {
    pb::Answer answer;
    std::vector<int> fds;  // the book's own
};

// Leaves out a device that hangs. Returns the address of one that was only slow, if there is one.
std::string copy_books(DeviceSet& devices, Clock::duration patience,
                       std::vector<BookToSend>& books) {
    std::map<std::string, std::future<BookToSend>> copies;
    for (auto& [address, device] : devices.all()) {
        if (device.worker().hung()) {
            log::warn("a device that hangs is not handed over", {{"device", address}});
            continue;
        }
        const auto copy = std::make_shared<std::promise<BookToSend>>();
        copies[address] = copy->get_future();
        device.worker().cut_in([copy](const DeviceState& state) {
            BookToSend book;
            state.book.describe(*book.answer.mutable_book(), book.fds);
            copy->set_value(std::move(book));
        });
    }
    const Clock::time_point deadline = Clock::now() + patience;
    std::string slow;
    for (auto& [address, copy] : copies) {
        if (copy.wait_until(deadline) != std::future_status::ready) {
            slow = address;
        } else if (BookToSend book = copy.get(); !book.fds.empty()) {
            books.push_back(std::move(book));
        }
    }
    return slow;
}

bool send_books(const Agent& agent, int successor, const std::vector<BookToSend>& books) {
    Result<> step;
    for (const BookToSend& book : books) {
        if (step) step = send_with_fds(successor, book.answer, book.fds);
    }
    pb::Answer answer;
    answer.set_all_sent(true);
    if (step) step = send_with_fds(successor, answer);
    if (pb::Claim receipt; step) {
        if (auto received = receive_with_fds(successor, receipt); !received)
            step = received.error();
    }
    answer.set_lock(true);
    if (step) step = send_with_fds(successor, answer, {agent.lock.fd()});
    step ? log::info("handed over")
         : log::warn("the next agent did not take over", {{"reason", step.error().message.view()}});
    return static_cast<bool>(step);
}

}  // namespace

void hand_over_and_stand_down(Agent& agent, int successor) {
    std::vector<BookToSend> books;
    pb::Answer refusal;
    if (!agent.reconciler.ready()) {
        refusal.set_busy("the running agent is still trying its devices");
    } else if (const auto slow = copy_books(agent.devices, kPatienceWithJobs, books);
               !slow.empty()) {
        refusal.set_busy("the running agent is waiting for " + slow);
    }
    if (refusal.has_busy()) return static_cast<void>(send_with_fds(successor, refusal));
    if (!send_books(agent, successor, books)) return;
    // exec would close them only after every thread has ended, and one may hang in the driver.
    // The sockets' files are the successor's to replace.
    syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
    stand_down(agent.take_over);
}

void hand_over_before_exit(Agent& agent) {
    const std::vector<int> waiting = agent.successors.waiting();
    if (waiting.empty()) return;
    std::vector<BookToSend> books;
    copy_books(agent.devices, kTakeOverTimeout, books);
    for (const auto& unread : agent.devices.inherited()) {
        BookToSend& book = books.emplace_back();
        *book.answer.mutable_book() = unread->book;
        std::ranges::transform(unread->fds, std::back_inserter(book.fds), &Fd::get);
    }
    for (const int successor : waiting) {
        if (send_books(agent, successor, books)) return;
    }
}

}  // namespace verbshare
