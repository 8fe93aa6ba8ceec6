#pragma once

#include <poll.h>
#include <sys/syscall.h>

#include <sstream>

#include "base/unix_socket.h"
#include "native/lease/holding.h"
#include "tests/device/holder.h"

// Processes that run scripted_verbs.cc, and what tests of their objects share.
namespace verbshare::test {

template <typename... Words>
std::string sentence(const Words&... words) {
    std::ostringstream text;
    ((text << words << ' '), ...);
    return text.str();
}

inline bool on_real_driver() {
    return getenv("VERBSHARE_SIM_DIR") == nullptr;
}

class VerbsProcess {
public:
    explicit VerbsProcess(Fd channel) : channel_(std::move(channel)) {
        pid_ = std::stoi(values_of(hear()));
        ended_ = Fd(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
    }
    VerbsProcess(VerbsProcess&&) = default;
    VerbsProcess& operator=(VerbsProcess&&) = delete;
    ~VerbsProcess() { kill(); }

    void tell(const std::string& command, std::span<const int> fds = {}) {
        static_cast<void>(send_message(channel_.get(), std::as_bytes(std::span(command)), fds));
    }
    // "ended" if the process has.
    std::string hear() {
        std::array<char, 512> text{};
        pollfd answered{channel_.get(), POLLIN};
        if (poll(&answered, 1, 120'000) != 1) return "no answer";
        return read(channel_.get(), text.data(), text.size() - 1) > 0 ? text.data() : "ended";
    }
    template <typename... Words>
    std::string ask(const Words&... words) {
        tell(sentence(words...));
        return hear();
    }
    // Throws unless it succeeds. Returns any values.
    template <typename... Words>
    std::string does(const Words&... words) {
        return values_of(ask(words...), sentence(words...));
    }
    // Returns the object's number, which is the same in a forked child.
    template <typename... Words>
    int make(const Words&... words) {
        does("make", ++made_, words...);
        return made_;
    }

    VerbsProcess fork() {
        std::array<int, 2> ends{};
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
        Fd ours(ends[0]);
        tell("fork", std::array{Fd(ends[1]).get()});
        values_of(hear(), "fork");
        return VerbsProcess(std::move(ours));
    }

    void signal(int number) const { syscall(SYS_pidfd_send_signal, ended_.get(), number, 0, 0); }
    // Returns once the kernel has closed all its files.
    void kill() {
        if (!ended_) return;
        signal(SIGKILL);
        pollfd ended{ended_.get(), POLLIN};
        poll(&ended, 1, 120'000);
    }

    // A field of /proc/PID/status, such as "T (stopped)" for State.
    std::string status(const std::string& field) const {
        const std::string all = must(read_file("/proc/" + std::to_string(pid_) + "/status", 8192));
        const size_t start = all.find_first_not_of("\t ", all.find(field + ":") + field.size() + 1);
        return all.substr(start, all.find('\n', start) - start);
    }
    // Has it stop at that step of its next commands (see interrupter.c), and waits until it has.
    void freeze_in(const std::string& command, int step) {
        does("interrupt", step, SIGSTOP);
        tell(command);
        if (!eventually([&] { return status("State")[0] == 'T'; })) {
            throw std::runtime_error("it did not stop in: " + command);
        }
    }
    void die_in(const std::string& command, int step) {
        does("interrupt", step, SIGKILL);
        if (ask(command) != "ended") throw std::runtime_error("it did not die in: " + command);
        kill();
    }

private:
    static std::string values_of(const std::string& answer, const std::string& command = "start") {
        if (!answer.starts_with("ok")) throw std::runtime_error(command + ": " + answer);
        return answer.substr(2);
    }

    static inline int made_ = 1000;
    Fd channel_;
    pid_t pid_;
    Fd ended_;
};

// Starts processes by forking one that has touched no device, which is quick even in the VM.
class VerbsStarter {
public:
    // On the lease of a container, or with no grants on the bare device.
    explicit VerbsStarter(Environment container, const Path& build = build_dir()) {
        if (container.contains("VERBSHARE_GRANTS")) {
            const char* others = getenv("LD_PRELOAD");
            container["LD_PRELOAD"] = (build / "lib/libverbshare-preload.so").string() + ":" +
                                      (build_dir() / "lib/libinterrupter.so").string() + ":" +
                                      (others != nullptr ? others : "");
        }
        const Path socket = directory_ / "socket";
        const Fd listener = must(listen_unix(socket.c_str(), SOCK_SEQPACKET, 0600));
        process_.emplace(Command{test_program("scripted-verbs"), socket}, container);
        pollfd called{listener.get(), POLLIN};
        if (poll(&called, 1, 120'000) != 1) throw std::runtime_error(process_->output());
        first_.emplace(Fd(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)));
    }

    VerbsProcess start() { return first_->fork(); }

private:
    TempDir directory_;
    std::optional<Process> process_;
    std::optional<VerbsProcess> first_;
};

// A container in which this process keeps the lease open, as a launcher would.
class OwnersTest : public HolderTest {
protected:
    void SetUp() override {
        HolderTest::SetUp();
        if (IsSkipped()) return;
        if (!nic->emulated()) GTEST_SKIP() << "a card has no books";
        container = node->new_container(4, 1);
        holding = must(lease::Holding::open({container.at("VERBSHARE_GRANTS").c_str()}));
        starter.emplace(container);
        // The driver makes objects of its own at the first of some types.
        VerbsProcess first = start();
        const int context = first.make("context");
        make_one_of_each(first, context);
        first.does("end", context);
        empty = contents();
    }

    void TearDown() override {
        starter.reset();
        holding.reset();
        if (node && !node->agent().running()) node->start_agent();
        HolderTest::TearDown();
    }

    VerbsProcess start() { return starter->start(); }
    const lease::HeldDevice& device() const { return holding->devices()[0]; }

    static void make_one_of_each(VerbsProcess& process, int context) {
        const int pd = process.make("pd", context);
        process.make("mr", pd);
        process.make("qp", pd, process.make("cq", context));
        process.make("mkey", pd, process.make("umem", context));
        process.make("transport-domain", context);
        process.make("srq", pd);
        process.make("ah", pd);
        process.does("join-group", process.make("ud-qp", pd, process.make("cq", context)));
    }

    size_t count(uverbs::Object type) const {
        std::vector<uint32_t> handles(1024);
        return must(uverbs::list_handles(device().uverbs.get(), type, handles)).size();
    }

    // The firmware's books, and what the kernel has in the lease: an AH is in no book.
    Counts contents() const {
        Counts all = nic->books();
        // The agent's stock goes while it is stopped.
        all["transport_domain"] -= all.extract("uctx").mapped();
        all.erase("uar");
        using enum uverbs::Object;
        for (const auto type : {kPd, kMr, kCq, kQp, kSrq, kAh, kUmem, kDevx, kUar, kVar}) {
            all["handles of type " + std::to_string(static_cast<int>(type))] = count(type);
        }
        return all;
    }

    testing::AssertionResult comes_to_hold(const Counts& expected) const {
        if (eventually([&] { return contents() == expected; })) return testing::AssertionSuccess();
        return testing::AssertionFailure() << testing::PrintToString(contents()) << " is not "
                                           << testing::PrintToString(expected);
    }

    // Whether every context that had ended has been swept, by whomever.
    bool is_swept() const {
        for (uint32_t slot = 0; slot < device().owners->slots_used; ++slot) {
            if (wire::is_taken(device().owners->generations[slot]) &&
                (slot == wire::kSweepersSlot ||
                 !wire::is_slot_locked(device().owners_file.get(), slot))) {
                return false;
            }
        }
        return true;
    }

    Environment container;
    lease::HoldingRef holding;
    std::optional<VerbsStarter> starter;
    Counts empty;
};

}  // namespace verbshare::test
