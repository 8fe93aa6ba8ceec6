#pragma once

#include <grp.h>
#include <gtest/gtest.h>
#include <infiniband/mlx5dv.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <verbshare.hpp>

#include "loopback.h"
#include "tests/support/checks.h"
#include "tests/support/nic.h"
#include "tests/support/node.h"
#include "uverbs/objects.h"

// For tests in which this process, or a forked child, holds a lease through libverbshare.
namespace verbshare::test {

// A node with 6 TD units and 2 VAR units, all free at the start of each case. An agent takes
// seconds to start in the VM, so the cases of a suite share one for as long as they leave it at
// rest.
class HolderTest : public testing::Test {
public:
    static void TearDownTestSuite() { node.reset(); }

protected:
    void SetUp() override {
        nic = Nic::first();
        if (!nic) GTEST_SKIP() << "no mlx5 device";
        if (!node)
            node.emplace(Environment{}, "pools: [{resourceName: mlx5, threadDomains: 6, vars: 2}]");
        node->forget_containers();
    }

    void TearDown() override {
        const auto at_rest = [] { return node->agent().running() && node->at_rest(); };
        if (node && (HasFailure() || !eventually(at_rest, std::chrono::seconds(2)))) node.reset();
    }

    std::optional<Nic> nic;
    static inline std::optional<Node> node;
};

inline verbshare_open_attr attr_for(const Environment& container, uint32_t flags = 0) {
    return {.size = sizeof(verbshare_open_attr),
            .flags = flags,
            .grants_dir = container.at("VERBSHARE_GRANTS").c_str()};
}

inline Lease open_in(const Environment& container, uint32_t flags = 0) {
    return Lease::open(attr_for(container, flags));
}

inline testing::AssertionResult contains(std::string_view text, std::string_view part) {
    if (text.find(part) != std::string_view::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "\"" << part << "\" is not in: " << text;
}

// Whether `call` throws a Failure with that errno, and with `words` in its message.
template <typename Call>
testing::AssertionResult refuses(int code, std::string_view words, Call call) {
    try {
        call();
    } catch (const Failure& failure) {
        if (failure.code().value() == code) return contains(failure.what(), words);
        return testing::AssertionFailure() << failure.code().message() << ": " << failure.what();
    }
    return testing::AssertionFailure() << "it succeeded";
}

inline size_t tds_per_page() {
    return 2 * getpagesize() / 4096;
}

// TDs until the quota ends.
inline std::vector<Td> take_all_tds(const Lease& lease, uint32_t device = 0) {
    std::vector<Td> tds;
    EXPECT_TRUE(refuses(EDQUOT, "rdma/mlx5-td", [&] {
        while (tds.size() < 1000) {
            tds.push_back(lease.alloc_td(device));
        }
    }));
    return tds;
}

inline size_t count_objects(const Lease& lease, uverbs::Object type) {
    std::array<uint32_t, 256> handles{};
    return must(uverbs::list_handles(lease.device().context->cmd_fd, type, handles)).size();
}

// A QP that is connected to itself.
class Queue {
public:
    explicit Queue(ibv_pd* pd) {
        const int result = loopback_open(&loopback_, pd);
        if (result != 0) throw Failure(-result, verbshare_last_error());
    }
    Queue(const Queue&) = delete;
    ~Queue() { loopback_close(&loopback_); }

    // The completion's status.
    int transfer(ibv_wr_opcode opcode, const Buffer& local, uint64_t address, uint32_t rkey) {
        const ibv_sge whole{local->iova, static_cast<uint32_t>(local->length), local->lkey};
        return transfer(opcode, whole, address, rkey);
    }
    int transfer(ibv_wr_opcode opcode, ibv_sge local, uint64_t address, uint32_t rkey) {
        return loopback_transfer(&loopback_, opcode, local, address, rkey);
    }

    // Where its doorbell register is in the NIC: the page's offset, and the place in it.
    std::pair<off_t, uintptr_t> doorbell() const {
        mlx5dv_qp info{.comp_mask = MLX5DV_QP_MASK_UAR_MMAP_OFFSET};
        mlx5dv_obj object{.qp = {loopback_.qp, &info}};
        mlx5dv_init_obj(&object, MLX5DV_OBJ_QP);
        return {info.uar_mmap_offset, reinterpret_cast<uintptr_t>(info.bf.reg) % getpagesize()};
    }

private:
    loopback loopback_{};
};

inline Buffer buffer_with(const Lease& lease, std::string_view text, uint32_t device = 0) {
    Buffer buffer = lease.alloc_buffer(text.size(), 0, device);
    memcpy(buffer->addr, text.data(), text.size());
    return buffer;
}

inline std::string text_of(const Buffer& buffer) {
    return static_cast<const char*>(buffer->addr);
}

// Whether an RDMA write from a QP on `pd` arrives.
inline bool moves_data(const Lease& lease, ibv_pd* pd, uint32_t device = 0) {
    const Buffer source = buffer_with(lease, "some bytes", device);
    const Buffer target = lease.alloc_buffer(64, VERBSHARE_BUFFER_REMOTE_WRITE, device);
    return Queue(pd).transfer(IBV_WR_RDMA_WRITE, source, target->iova, target->rkey) == 0 &&
           text_of(target) == "some bytes";
}

// AddressSanitizer does not hold its allocator's lock across a fork, and a new thread takes it.
inline void let_threads_settle() {
#ifdef __SANITIZE_ADDRESS__
    const auto is_settled = [](const std::string& task) {
        const auto status = read_file("/proc/self/task/" + task + "/stat", 4096);
        return std::stoi(task) == gettid() || !status || status->find(") S ") != std::string::npos;
    };
    eventually([&] { return std::ranges::all_of(list_directory("/proc/self/task"), is_settled); });
#endif
}

// Runs `body` in a forked child, which fails if the body throws or an expectation of its own fails.
template <typename Body>
pid_t start_child(Body body) {
    let_threads_settle();
    fflush(nullptr);
    const pid_t pid = fork();
    if (pid != 0) return pid;
    const bool failed_before = testing::Test::HasFailure();
    try {
        body();
    } catch (const std::exception& failure) {
        ADD_FAILURE() << "in the child: " << failure.what();
    }
    fflush(nullptr);
    _exit(testing::Test::HasFailure() && !failed_before ? 1 : 0);
}

// In a child. Returns whether the user changed: a process that was not root stays what it was.
inline bool become_unprivileged() {
    constexpr uid_t kNobody = 65534;
    if (setgroups(0, nullptr) != 0 || setgid(kNobody) != 0 || setuid(kNobody) != 0) return false;
    prctl(PR_SET_DUMPABLE, 1);  // as after exec; the simulator needs it
    return true;
}

// The exit status, or 128 plus the signal.
inline int wait_for(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

template <typename Body>
int in_child(Body body) {
    return wait_for(start_child(body));
}

inline bool may_mount() {
    return in_child([] { _exit(unshare(CLONE_NEWNS) == 0 ? 0 : 1); }) == 0;
}

// In a child. Gives it a pod's view of the devices: /dev/null at `node`, and nothing else.
inline bool see_only_stand_in(const Path& node) {
    const char* simulator = getenv("VERBSHARE_SIM_DIR");
    const Path nodes = simulator != nullptr ? Path(simulator) / "dev" : node.parent_path();
    return unshare(CLONE_NEWNS) == 0 && mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) == 0 &&
           mount("", nodes.c_str(), "tmpfs", 0, nullptr) == 0 &&
           symlink("/dev/null", (nodes / node.filename()).c_str()) == 0;
}

}  // namespace verbshare::test
