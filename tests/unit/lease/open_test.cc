// verbshare_open and the AgentWatcher, against an agent that the test plays.
#include <gmock/gmock.h>
#include <poll.h>
#include <sys/wait.h>
#include <verbshare.h>

#include <future>

#include "base/unix_socket.h"
#include "native/lease/holding.h"
#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare::lease {
namespace {

using test::must;
using testing::HasSubstr;

struct Visit {
    Fd connection;
    wire::Request request;
};

class Open : public testing::Test {
protected:
    void add_grant(const std::string& name = "mlx5-td") { grants.write(name + "/record", "x"); }

    void listen() {
        listener = must(listen_unix((grants / "mlx5-td/socket").c_str(), SOCK_SEQPACKET, 0666));
    }

    Visit accept_request() {
        pollfd waiting{listener.get(), POLLIN};
        if (poll(&waiting, 1, 60000) != 1) throw std::runtime_error("nobody connected");
        Fd connection(accept(listener.get(), nullptr, nullptr));
        std::array<std::byte, wire::kMaxMessageSize> bytes{};
        const auto message = must(receive_message(connection.get(), bytes));
        return {std::move(connection),
                must(wire::parse_request({bytes.data(), message.size}, message.fd_count))};
    }

    static void answer(const Visit& visit, const wire::Reply& reply,
                       std::span<const int> fds = {}) {
        must(send_message(visit.connection.get(), bytes_of(reply), fds));
    }

    // As 0.1.0's agent does, unless there is an owners file.
    static void give_lease(const Visit& visit, const Fd& owners = {}) {
        const Fd device = must(open_file("/dev/null", O_RDONLY));
        const Fd table = must(wire::create_table({}, {}, {}));
        const wire::Reply reply{.flags = owners ? wire::kWithOwners : uint16_t{0},
                                .device_count = 1};
        const std::array fds{device.get(), table.get(), owners.get()};
        answer(visit, reply, std::span(fds).first(wire::fds_per_device(reply.flags)));
    }

    // The errno and the message.
    std::pair<int, std::string> open(uint32_t timeout_ms = 60000) const {
        const verbshare_open_attr attr{
            .size = sizeof attr, .grants_dir = grants.path().c_str(), .timeout_ms = timeout_ms};
        verbshare_lease* opened = nullptr;
        const int result = verbshare_open(&attr, &opened);
        EXPECT_EQ(opened, nullptr);
        return {-result, verbshare_last_error()};
    }

    auto start_opening() const {
        return std::async(std::launch::async, [this] { return open(); });
    }

    auto start_holding() const {
        return std::async(std::launch::async, [this] {
            return must(Holding::open({grants.path().c_str(), 60000}));
        });
    }

    static auto fails(int code, const char* words) { return testing::Pair(code, HasSubstr(words)); }

    test::TempDir grants;
    Fd listener;
};

TEST_F(Open, NoGrantSaysWhatToRequest) {
    grants.write("stray-file", "");
    EXPECT_THAT(open(), fails(ENOENT, "add rdma/mlx5-td to the container's resources.limits"));
    remove_tree(grants.path());
    EXPECT_THAT(open(), fails(ENOENT, "no grant in"));
}

TEST_F(Open, AWithdrawnGrantIsNamed) {
    add_grant();
    grants.write("mlx5-var/socket", "");
    EXPECT_THAT(open(), fails(ENOENT, "mlx5-var was withdrawn"));
}

TEST_F(Open, AGrantThatIsWithdrawnEndsTheWait) {
    add_grant();
    listen();
    auto opening = start_opening();
    Visit visit = accept_request();
    std::filesystem::remove(grants / "mlx5-td/record");
    visit.connection.reset();
    EXPECT_THAT(opening.get(), fails(ENOENT, "mlx5-td was withdrawn"));
}

TEST_F(Open, TooManyGrantsAreRefused) {
    for (uint32_t index = 0; index <= wire::kMaxGrants; ++index) {
        add_grant(std::to_string(index));
    }
    EXPECT_THAT(open(), fails(E2BIG, "more than 32 grants"));
}

TEST_F(Open, TimesOutWithNoAgentOrASilentOne) {
    add_grant();
    EXPECT_THAT(open(30), fails(ETIMEDOUT, "check that verbshare's agent runs"));
    listen();
    EXPECT_THAT(open(30), fails(ETIMEDOUT, "the agent did not answer"));
}

TEST_F(Open, AsksAgainUntilTheAgentDecides) {
    add_grant();
    add_grant("mlx5-var");
    auto opening = start_opening();
    listen();
    EXPECT_EQ(accept_request().request.grant_count, 2);  // and hangs up
    answer(accept_request(), wire::refusal(fail(EAGAIN, "starting")));
    answer(accept_request(), wire::refusal(fail(EBUSY, "the agent's own words")));
    EXPECT_THAT(opening.get(), fails(EBUSY, "verbshare_open: the agent's own words"));
}

TEST_F(Open, AMalformedReplyLeaksNoFd) {
    add_grant();
    listen();
    const Fd null = must(open_file("/dev/null", O_RDONLY));
    const std::array fds{null.get(), null.get()};
    const auto count_fds = [] {
        return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    };
    const auto before = count_fds();
    for (const auto& [reply, fd_count] : {std::pair(wire::Reply{.magic = 1}, 2),
                                          {wire::Reply{.device_count = 2}, 2},
                                          {wire::Reply{.device_count = 1}, 2},
                                          {wire::Reply{}, 0}}) {
        auto opening = start_opening();
        answer(accept_request(), reply, std::span(fds).first(fd_count));
        EXPECT_EQ(opening.get().first, EPROTO);
        EXPECT_EQ(count_fds(), before);
    }
}

TEST_F(Open, BadArgumentsAreRefused) {
    verbshare_lease* opened = nullptr;
    EXPECT_EQ(verbshare_open(nullptr, nullptr), -EINVAL);
    EXPECT_EQ(verbshare_close(nullptr), -EINVAL);
    struct {
        verbshare_open_attr attr;
        uint64_t future;
    } newer{{.grants_dir = grants.path().c_str()}, 1};
    EXPECT_EQ(verbshare_open(&newer.attr, &opened), -EINVAL);
    newer.attr.size = sizeof newer;
    EXPECT_EQ(verbshare_open(&newer.attr, &opened), -EOPNOTSUPP);
    newer.future = 0;
    EXPECT_EQ(verbshare_open(&newer.attr, &opened), -ENOENT);
    newer.attr.flags = 2;
    EXPECT_EQ(verbshare_open(&newer.attr, &opened), -EOPNOTSUPP);

    setenv(kTimeoutVariable, "5s", 1);
    EXPECT_THAT(open(0), fails(EINVAL, "VERBSHARE_TIMEOUT_MS must be a number"));
    unsetenv(kTimeoutVariable);
    EXPECT_EQ(std::async([] { return std::string(verbshare_last_error()); }).get(), "");
}

TEST_F(Open, TheWatcherHandsBackToEachNewAgentAndCloseNeverWaitsForOne) {
    add_grant();
    listen();
    auto opening = start_holding();
    Visit visit = accept_request();
    give_lease(visit);
    HoldingRef holding = opening.get();
    for (const int error : {0, EAGAIN, EIO, 0}) {
        visit.connection.reset();
        visit = accept_request();
        EXPECT_EQ(visit.request.kind, wire::RequestKind::kHandBack);
        EXPECT_EQ(visit.request.device_count, 1);
        EXPECT_EQ(visit.request.flags, 0);
        answer(visit, {.error = error});
    }
    visit.connection.reset();
    visit = accept_request();
    holding.reset();
    char byte = 0;
    EXPECT_EQ(read(visit.connection.get(), &byte, 1), 0);
}

TEST_F(Open, TheOwnersFileIsHandedBackOnlyToAnAgentThatTakesIt) {
    add_grant();
    listen();
    auto opening = start_holding();
    Visit visit = accept_request();
    EXPECT_EQ(visit.request.flags, wire::kWithOwners);
    const Fd owners = must(wire::create_owners());
    give_lease(visit, owners);
    const HoldingRef holding = opening.get();
    visit.connection.reset();
    visit = accept_request();
    EXPECT_EQ(visit.request.flags, wire::kWithOwners);
    EXPECT_FALSE(wire::has_unrecorded_holder(owners.get()));

    answer(visit, wire::refusal(fail(EPROTO, "the message announces 3 fds and brings 4")));
    EXPECT_EQ(accept_request().request.flags, 0);
    EXPECT_TRUE(wire::has_unrecorded_holder(owners.get()));
}

TEST_F(Open, AChildThatIsForkedDuringAnOpenKeepsNoneOfItsFds) {
    add_grant();
    const auto child_has_the_record = [&] {
        const pid_t child = fork();
        if (child == 0) {
            for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd")) {
                if (read_symlink(fd).filename() == "record") _exit(1);
            }
            _exit(0);
        }
        int status = -1;
        waitpid(child, &status, 0);
        return status != 0;
    };
    // First while it waits for an agent, and then for its answer.
    auto opening = start_holding();
    for (int round = 0; round < 20; ++round) {
        EXPECT_FALSE(child_has_the_record());
    }
    listen();
    const Visit visit = accept_request();
    EXPECT_FALSE(child_has_the_record());
    give_lease(visit);
    const HoldingRef holding = opening.get();
    EXPECT_TRUE(child_has_the_record());
}

TEST_F(Open, LettingGoClosesNoFileThatHasTakenAnFdsNumber) {
    add_grant();
    listen();
    auto opening = start_holding();
    const Visit visit = accept_request();
    give_lease(visit);
    HoldingRef holding = opening.get();
    const int number = holding->devices()[0].table_file.get();
    const pid_t child = fork();
    if (child == 0) {
        dup2(STDERR_FILENO, number);
        holding.reset();
        _exit(fcntl(number, F_GETFD) < 0 ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace verbshare::lease
