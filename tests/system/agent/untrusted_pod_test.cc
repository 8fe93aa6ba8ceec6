// A pod sends what libverbshare never would, beside a neighbour that must not notice.

#include <netinet/in.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <list>
#include <random>

#include "base/unix_socket.h"
#include "tests/support/raw_client.h"
#include "tests/system/agent/simulated_node.h"
#include "wire/table.h"

namespace verbshare::test {
namespace {

class UntrustedPod : public SimulatedNode {
protected:
    void SetUp() override {
        node.status();  // by which the agent has seen both grants
        fds_at_start_ = agent_fds();
    }

    void TearDown() override {
        ScriptedHolder(node.container({neighbour})).does({"open", "write"});
        SimulatedNode::TearDown();
        EXPECT_TRUE(eventually([this] { return agent_fds() <= fds_at_start_; })) << agent_fds();
    }

    size_t agent_fds() {
        return list_directory(Path("/proc") / std::to_string(node.agent().pid()) / "fd").size();
    }

    // "0", or the errno and the message.
    static std::string verdict(const RawClient& client) {
        const auto reply = client.receive();
        if (reply) return "0";
        return std::string(strerrorname_np(reply.code())) + " " + reply.error().message.c_str();
    }

    static void allow_fds(rlim_t count) {
        rlimit limit{};
        getrlimit(RLIMIT_NOFILE, &limit);
        limit.rlim_cur = std::max(limit.rlim_cur, std::min(count, limit.rlim_max));
        setrlimit(RLIMIT_NOFILE, &limit);
    }

    const Path grant = node.allocate(tds(0, 2));
    const Path neighbour = node.allocate(tds(2, 2));
    const Fd null = must(open_file("/dev/null", O_RDONLY));

private:
    size_t fds_at_start_ = 0;
};

TEST_F(UntrustedPod, MalformedRequestsAreRefusedWithTheCause) {
    using enum wire::RequestKind;
    struct Case {
        wire::Request request;
        size_t size;
        size_t fds;
        const char* verdict;
    };
    const std::vector<Case> cases{
        {{.grant_count = 1}, 23, 1, "EPROTO a message must have 24 to 4096 bytes"},
        {{.grant_count = 1}, 0, 1, "EPROTO a message must have"},
        {{.grant_count = 1}, 4097, 1, "EMSGSIZE a message has at most 4096 bytes"},
        {{.grant_count = 1}, 100000, 200, "EMSGSIZE"},
        {{.magic = 1, .grant_count = 1}, 24, 1, "EPROTO not a verbshare message"},
        {{.version = 9, .grant_count = 1}, 24, 1, "EPROTO protocol version 9"},
        {{.kind = wire::RequestKind{7}, .grant_count = 1}, 24, 1, "EPROTO unknown request 7"},
        {{.grant_count = 0}, 24, 0, "EPROTO a request presents 1 to 32 grants"},
        {{.grant_count = 33}, 24, 33, "EPROTO a request presents 1 to 32 grants"},
        {{.grant_count = 1}, 24, 0, "EPROTO the message announces 1 fds and brings 0"},
        {{.grant_count = 1}, 24, 253, "EPROTO the message announces 1 fds and brings 253"},
        {{.kind = kHandBack, .grant_count = 1, .device_count = 1U << 31}, 24, 1, "EPROTO"},
    };
    for (const Case& bad : cases) {
        std::vector<std::byte> bytes(std::max(bad.size, sizeof bad.request));
        memcpy(bytes.data(), &bad.request, sizeof bad.request);
        const RawClient client(grant);
        client.send(std::span(bytes).first(bad.size), std::vector<int>(bad.fds, client.record()));
        EXPECT_THAT(verdict(client), StartsWith(bad.verdict));
    }
    EXPECT_EQ(node.status().leases_size(), 0);
}

TEST_F(UntrustedPod, ScrambledRequestsAreAllAnswered) {
    std::mt19937 random(seed());
    for (int round = 0; round < rounds(300, 20000); ++round) {
        const RawClient client(grant);
        wire::Request request{.kind = wire::RequestKind(1 + random() % 2),
                              .grant_count = static_cast<uint32_t>(1 + random() % 2),
                              .device_count = static_cast<uint32_t>(random() % 2),
                              .flags = static_cast<uint32_t>(random() % 2)};
        std::vector<int> fds(request.grant_count +
                             wire::fds_per_device(request.flags) * request.device_count);
        const std::array choices{client.record(), client.record(), null.get(), client.socket()};
        std::ranges::generate(fds, [&] { return choices[random() % choices.size()]; });
        if (random() % 2) writable_bytes_of(request)[random() % 16] = std::byte(random());
        client.send(request, fds);
        const int code = client.receive().code();
        ASSERT_TRUE(code != ETIME && code != ECONNRESET) << "seed " << seed() << " round " << round;
    }
}

TEST_F(UntrustedPod, OnlyTheGrantsOwnRecordIsACredential) {
    const TempDir elsewhere;
    const Path copy = elsewhere.write("record", must(read_file(neighbour / "record", 1 << 20)));
    const Fd copied = must(open_file(copy.c_str(), O_RDONLY));
    const Fd unreadable = must(open_file((grant / "record").c_str(), O_PATH));
    const Fd neighbours = must(open_file((neighbour / "record").c_str(), O_RDONLY));
    for (const int fd : {copied.get(), null.get(), unreadable.get(), neighbours.get()}) {
        const RawClient client(grant);
        client.send({.grant_count = 1}, {fd});
        EXPECT_THAT(verdict(client), StartsWith("EACCES"));
    }
    const RawClient client(grant);
    client.send({.grant_count = 2}, {client.record(), copied.get()});
    EXPECT_THAT(verdict(client), StartsWith("EACCES"));
}

TEST_F(UntrustedPod, ARepeatedRecordGivesNoMorePages) {
    const RawClient client(grant);
    client.send({.grant_count = 32}, std::vector<int>(32, client.record()));
    const std::vector<Fd> lease = must(client.receive());
    EXPECT_EQ(must(wire::Table::read(lease.at(1).get())).pages().size(), 2);
}

TEST_F(UntrustedPod, TheTableCannotBeChanged) {
    const RawClient client(grant);
    client.send_open();
    const std::vector<Fd> lease = must(client.receive());
    const Fd table =
        must(open_file(("/proc/self/fd/" + std::to_string(lease.at(1).get())).c_str(), O_RDWR));
    EXPECT_EQ(pwrite(table.get(), "x", 1, 0), -1);
    EXPECT_EQ(ftruncate(table.get(), 1), -1);
    EXPECT_EQ(ftruncate(table.get(), 1 << 30), -1);
    EXPECT_EQ(mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, table.get(), 0), MAP_FAILED);
}

TEST_F(UntrustedPod, AHandBackOfAnythingButItsOwnLeaseIsRefused) {
    RawClient own(grant);
    const RawClient other(neighbour);
    own.send_open();
    other.send_open();
    const std::vector<Fd> mine = must(own.receive());
    const std::vector<Fd> theirs = must(other.receive());
    node.agent().stop();
    node.start_agent();

    const wire::Table table = must(wire::Table::read(mine[1].get()));
    const auto forged = [&](const std::function<void(wire::TableHeader&)>& change) {
        wire::TableHeader header = table.header();
        change(header);
        return must(wire::create_table(header, table.pages(), table.vars()));
    };
    const Fd unsealed(memfd_create("table", MFD_CLOEXEC));
    must(write_all(unsealed.get(), {reinterpret_cast<const char*>(&table.header()), 224}));
    const Fd shrunk(memfd_create("table", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    must(write_all(shrunk.get(), {reinterpret_cast<const char*>(&table.header()), 224}));
    fcntl(shrunk.get(), F_ADD_SEALS, fcntl(mine[1].get(), F_GET_SEALS));
    const Fd other_id = forged([](auto& header) { ++header.lease_id; });
    const Fd other_pd = forged([](auto& header) { ++header.pd_number; });
    const Fd other_place = forged([](auto& header) { header.address = {"../../x"}; });

    const Fd huge = must(wire::create_table(table.header(), std::vector<wire::Page>(8192), {}));

    const auto hand_back = [&](const Fd& context, const Fd& table_file) {
        own.reconnect();
        own.send({.kind = wire::RequestKind::kHandBack, .grant_count = 1, .device_count = 1},
                 {own.record(), context.get(), table_file.get()});
        return verdict(own);
    };
    EXPECT_THAT(hand_back(null, mine[1]), StartsWith("EINVAL that fd is not of uverbs0"));
    EXPECT_THAT(hand_back(theirs[0], mine[1]), StartsWith("EINVAL that context does not have"));
    EXPECT_THAT(hand_back(theirs[0], theirs[1]), StartsWith("ESTALE"));
    EXPECT_THAT(hand_back(mine[0], null), StartsWith("EPROTO"));
    EXPECT_THAT(hand_back(mine[0], unsealed), StartsWith("EPROTO"));
    EXPECT_THAT(hand_back(mine[0], shrunk), StartsWith("EPROTO"));
    EXPECT_THAT(hand_back(mine[0], huge), StartsWith("EPROTO a lease's table cannot have"));
    EXPECT_THAT(hand_back(mine[0], other_id), StartsWith("ESTALE"));
    EXPECT_THAT(hand_back(mine[0], other_pd), StartsWith("EINVAL"));
    EXPECT_THAT(hand_back(mine[0], other_place), StartsWith("EINVAL"));
    own.reconnect();
    own.send({.kind = wire::RequestKind::kHandBack,
              .grant_count = 1,
              .device_count = 1,
              .flags = wire::kWithOwners},
             {own.record(), mine[0].get(), mine[1].get(), unsealed.get()});
    EXPECT_THAT(verdict(own), StartsWith("EPROTO the lease's owners file is not"));
    EXPECT_EQ(hand_back(mine[0], mine[1]), "0");
    EXPECT_EQ(sim.books(kNic)["uar"], baseline["uar"]);
}

TEST_F(UntrustedPod, ASilentClientIsSentAway) {
    EXPECT_THAT(verdict(RawClient(grant)), StartsWith("EAGAIN no request came within 5 s"));
}

// The kernel charges fds in flight to the agent's user, and so to every root process of the node.
TEST_F(UntrustedPod, ClientsThatNeverReadHaveFewFdsInFlightAndHoldUpNobody) {
    std::list<RawClient> clients;
    for (int count = 0; count < 32; ++count) {
        clients.emplace_back(grant).send_open();
        pollfd answered{clients.back().socket(), POLLIN};
        ASSERT_EQ(poll(&answered, 1, 60'000), 1);
        if (count % 2 == 0) shutdown(clients.back().socket(), SHUT_WR);
    }
    EXPECT_THAT(ScriptedHolder(impatient(node.container({grant}))).ask("open"),
                HasSubstr("have yet to read their leases"));
    ScriptedHolder(node.container({neighbour})).does({"open", "write"});

    ScriptedHolder patient(node.container({grant}));
    patient.tell("open");
    EXPECT_EQ(verdict(clients.front()), "0");
    EXPECT_EQ(patient.hear(), "ok");
}

TEST_F(UntrustedPod, HoldersAreLimitedAndHoldUpNobody) {
    allow_fds(4096);
    std::list<RawClient> clients;
    for (int count = 0; count < 512; ++count) {
        clients.emplace_back(grant).send_open();
        must(clients.back().receive());
    }
    const RawClient one_too_many(grant);
    one_too_many.send_open();
    EXPECT_THAT(verdict(one_too_many), AllOf(StartsWith("EMFILE"), HasSubstr("512")));
    ScriptedHolder(node.container({neighbour})).does({"open", "write"});
}

TEST_F(UntrustedPod, AFloodIsBoundedInFdsAndLogLines) {
    allow_fds(4096);
    const size_t before = agent_fds();
    const auto began = std::chrono::steady_clock::now();
    ScriptedHolder other(node.container({neighbour}));
    std::list<Fd> flood;
    for (int count = 0; count < 2000; ++count) {
        auto socket = connect_unix((grant / "socket").c_str(), SOCK_SEQPACKET | SOCK_NONBLOCK);
        if (!socket) continue;
        if (count % 2)
            std::ignore = send_message(socket->get(), bytes_of(count), std::vector(5, null.get()));
        flood.push_back(std::move(*socket));
        if (count % 200 != 0) continue;
        other.does({"open", "close"});
        EXPECT_LE(agent_fds(), before + 1024 + kMaxPassedFds + 16);
    }
    const auto seconds = (std::chrono::steady_clock::now() - began) / std::chrono::seconds(1);
    const std::string log = node.agent().output();
    size_t refusals = 0;
    for (size_t at = 0; (at = log.find("request refused", at + 1)) != std::string::npos;) {
        ++refusals;
    }
    EXPECT_GT(refusals, 0);
    EXPECT_LE(refusals, 7 + seconds);
}

// Its last close blocks for an hour, since the peer takes no more of what is queued.
std::pair<Fd, Fd> lingering_socket() {
    Fd server(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    Fd client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (bind(server.get(), generic, size) != 0 || listen(server.get(), 1) != 0 ||
        getsockname(server.get(), generic, &size) != 0 ||
        connect(client.get(), generic, size) != 0) {
        return {};
    }
    const std::string block(65536, 'x');
    while (send(client.get(), block.data(), block.size(), MSG_DONTWAIT) > 0) {
    }
    const linger hour{1, 3600};
    setsockopt(client.get(), SOL_SOCKET, SO_LINGER, &hour, sizeof hour);
    return {std::move(client), std::move(server)};
}

TEST_F(UntrustedPod, AnFdThatBlocksOnCloseHoldsUpNobody) {
    auto [lingering, peer] = lingering_socket();
    if (!lingering) GTEST_SKIP() << "no loopback interface";
    const RawClient client(grant);
    // Stopped, so that the agent's is the last reference.
    kill(node.agent().pid(), SIGSTOP);
    client.send({.grant_count = 1}, {lingering.get()});
    lingering.reset();
    kill(node.agent().pid(), SIGCONT);
    EXPECT_THAT(verdict(client), StartsWith("EACCES"));
    ScriptedHolder(node.container({neighbour})).does({"open", "write"});
    ScriptedHolder(node.container({grant})).does({"open", "write"});
}

TEST_F(UntrustedPod, LeasesThatNobodyWaitsForCountAgainstTheRate) {
    // With this fd, the lease is made and then cannot be held.
    const Fd unreadable = must(open_file((grant / "record").c_str(), O_PATH));
    EXPECT_TRUE(eventually([&] {
        for (int count = 0; count < 50; ++count) {
            RawClient(grant).send({.grant_count = 1}, {unreadable.get()});
            const RawClient client(grant);
            client.send({.grant_count = 1}, {unreadable.get()});
            if (verdict(client).starts_with("EBUSY this container opens and closes")) return true;
        }
        return false;
    }));
}

TEST_F(UntrustedPod, KeptContextsAreLimited) {
    ScriptedHolder hoarder(impatient(node.container({grant})));
    for (int count = 0; count < 16; ++count) {
        ASSERT_TRUE(eventually([&] { return hoarder.ask("open") == "ok"; }));
        hoarder.does({"keep-fd", "close"});
    }
    EXPECT_THAT(hoarder.ask("open"), HasSubstr("keeps 16 of its closed leases alive"));
    EXPECT_EQ(sim.books(kNic)["uar"], baseline["uar"]);
}

}  // namespace
}  // namespace verbshare::test
