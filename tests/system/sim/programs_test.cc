// Unmodified programs on simulated NICs, and what faults do to them.

#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <fstream>

#include "base/unix_socket.h"
#include "tests/support/checks.h"
#include "tests/support/simulator.h"

namespace verbshare::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

uint16_t unused_port() {
    const Fd probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
        must(Result<>(fail_errno("cannot find a port")));
    }
    return ntohs(address.sin_port);
}

bool is_listened_on(uint16_t port) {
    std::array<char, 16> local{};
    snprintf(local.data(), local.size(), ":%04X 0000", port);
    for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
        std::ifstream lines(table);
        for (std::string line; std::getline(lines, line);) {
            if (line.find(local.data()) != std::string::npos &&
                line.find(":0000 0A ") != std::string::npos) {
                return true;
            }
        }
    }
    return false;
}

// A server on mlx5_0, and its client on mlx5_1.
struct ProgramPair {
    ProgramPair(Command command, const Environment& environment) {
        const uint16_t port = unused_port();
        command.insert(command.end(), {"-p", std::to_string(port), "-d", "mlx5_0"});
        server.emplace(command, environment);
        EXPECT_TRUE(eventually([&] { return is_listened_on(port) || !server->running(); }));
        command.back() = "mlx5_1";
        command.emplace_back("127.0.0.1");
        client.emplace(command, environment);
    }

    std::optional<Process> server;
    std::optional<Process> client;
};

void expect_traffic(const std::string& link_type, const char* rdma_core = nullptr) {
    const Simulator sim(Topology{"devices: [{count: 2, linkType: " + link_type + "}]"});
    const Counts baseline = sim.books("mlx5_0");
    Environment environment = sim.environment();
    std::string tools;
    if (rdma_core != nullptr) {
        environment["LD_LIBRARY_PATH"] = Path(rdma_core) / "lib";
        tools = Path(rdma_core) / "bin/";
    }
    EXPECT_THAT(run({tools + "ibv_devinfo"}, environment).output, HasSubstr("PORT_ACTIVE"));
    for (const Command& command :
         {Command{tools + "ibv_rc_pingpong", "-c", "-e", "-g0", "-n50"},
          Command{"ib_write_bw", "-F", "-n200"}, Command{"ib_read_bw", "-F", "-n200"},
          Command{"ib_send_bw", "-F", "-n200"}}) {
        ProgramPair pair(command, environment);
        ASSERT_EQ(pair.client->wait(), 0) << pair.client->output();
        ASSERT_EQ(pair.server->wait(), 0) << pair.server->output();
        EXPECT_THAT(pair.server->output(), testing::Not(HasSubstr("invalid data")));
    }
    EXPECT_EQ(sim.books("mlx5_0"), baseline);
}

TEST(SimTraffic, CrossesBetweenInfinibandDevices) {
    expect_traffic("infiniband");
}

TEST(SimTraffic, CrossesBetweenRoceDevices) {
    expect_traffic("ether");
}

TEST(SimTraffic, RunsOnTheNewestRdmaCore) {
    const char* prefix = getenv("VERBSHARE_NEW_RDMA_CORE");
    if (prefix == nullptr || *prefix == '\0') GTEST_SKIP() << "VERBSHARE_NEW_RDMA_CORE is not set";
    expect_traffic("infiniband", prefix);
}

TEST(SimTraffic, EndsWhenAPortGoesDownAndThenTheDaemonSleeps) {
    Simulator sim({"--devices", "2"});
    ProgramPair pair({"ib_write_bw", "-F", "-n100000000", "-N"}, sim.environment());
    ASSERT_TRUE(eventually([&] { return sim.commands("mlx5_1").at("RTR2RTS_QP") == 1; }));
    sim.fault("mlx5_0", "port-down");
    EXPECT_NE(pair.client->wait(), 0);
    EXPECT_THAT(pair.client->output(), HasSubstr("Failed status 12"));  // IBV_WC_RETRY_EXC_ERR
    pair.server->stop();

    // It is asleep for good once none of its fds is a running timer.
    const Path fds = "/proc/" + std::to_string(sim.daemon().pid()) + "/fdinfo";
    EXPECT_TRUE(eventually([&] {
        return std::ranges::any_of(list_directory(fds), [&](const std::string& fd) {
            const auto info = read_file(fds / fd, 1 << 16);
            return info &&
                   info->find("ticks: 0\nsettime flags: 00\nit_value: (0, 0)") != std::string::npos;
        });
    }));
}

TEST(SimFaults, ADeviceComesBackUnderTheLowestFreeNamesOrThoseGiven) {
    const Simulator sim({"--devices", "2"});
    const auto names = [&](const std::string& address) {
        const Path device = sim.sysfs() / "bus/pci/devices" / address;
        return list_directory(device / "infiniband").at(0) + " " +
               list_directory(device / "infiniband_verbs").at(0);
    };
    sim.fault("mlx5_0", "unbind");
    EXPECT_THAT(list_directory(sim.directory() / "dev"), ElementsAre("uverbs1"));
    sim.fault("mlx5_1", "fatal");
    EXPECT_EQ(names("0000:00:11.0"), "mlx5_0 uverbs0");
    sim.fault("0000:00:10.0", "bind", {"--name", "ibp0s16", "--uverbs", "40"});
    EXPECT_EQ(names("0000:00:10.0"), "ibp0s16 uverbs40");
    EXPECT_EQ(run({"ibv_devinfo", "-d", "ibp0s16"}, sim.environment()).status, 0);
}

TEST(SimFaults, AHangHoldsUpOneDeviceUntilItEnds) {
    const Simulator sim({"--devices", "2"});
    sim.fault("mlx5_0", "hang");
    Process stuck({"ibv_devinfo", "-d", "mlx5_0"}, sim.environment());
    ASSERT_TRUE(eventually([&] { return sim.calls("mlx5_0").at("stalled") == 1; }));
    EXPECT_EQ(run({"ibv_devinfo", "-d", "mlx5_1"}, sim.environment()).status, 0);
    EXPECT_TRUE(stuck.running());
    sim.fault("mlx5_0", "unhang");
    EXPECT_EQ(stuck.wait(), 0);
}

TEST(SimFaults, EachCallCanBeFailedOnceAndNothingLeaks) {
    const Simulator sim;
    const Counts baseline = sim.books("mlx5_0");
    const auto query = [&] { return run({"ibv_devinfo"}, sim.environment()).status; };
    ASSERT_EQ(query(), 0);
    const int64_t calls = sim.calls("mlx5_0").at("total");
    for (int nth = 1; nth <= calls + 1; ++nth) {
        sim.fail("mlx5_0", "any", nth, ENOMEM);
        query();
        EXPECT_EQ(sim.cancel_failure("mlx5_0"), nth > calls) << nth;
        EXPECT_EQ(sim.books("mlx5_0"), baseline) << nth;
    }
    sim.fail("mlx5_0", "open", 2, EACCES);
    EXPECT_EQ(query(), 0);
    EXPECT_NE(query(), 0);
    EXPECT_EQ(query(), 0);
}

TEST(SimFaults, ABadRequestIsRefusedAndChangesNothing) {
    const Simulator sim({"--devices", "2"});
    const std::vector<std::pair<Command, std::string>> cases{
        {{"fault", "mlx5_9", "fatal"}, "no device \"mlx5_9\""},
        {{"fault", "mlx5_0", "melt"}, "port-down"},
        {{"fault", "mlx5_0", "port-down", "--port", "2"}, "--port must be a number from 1 to 1"},
        {{"fault", "mlx5_0", "hang", "--port", "1"}, "goes with port-down or port-up"},
        {{"fault", "mlx5_0", "bind"}, "is bound"},
        {{"fault", "mlx5_0", "fatal", "--name", "mlx5_1"}, "choose another --name"},
        {{"fault", "mlx5_0", "fatal", "--name", "../x"}, "--name takes up to 63"},
        {{"fault", "mlx5_0", "unbind", "--uverbs", "3"}, "go with bind or fatal"},
        {{"fail", "mlx5_0", "alloc"}, "alloc-uar"},
        {{"fail", "mlx5_0", "any", "--errno", "EWHAT"}, "is not an errno"},
        {{"fail", "mlx5_0", "any", "--nth", "0"}, "--nth must be a number from 1"},
        {{"books", "mlx5_0", "--dir", sim.sysfs()}, "no simulator answers"},
    };
    const Counts before = sim.commands("mlx5_0");
    for (auto [command, words] : cases) {
        command.insert(command.begin(), program("verbshare-sim"));
        const Outcome outcome = run(command, sim.environment());
        EXPECT_NE(outcome.status, 0) << words;
        EXPECT_THAT(outcome.output, HasSubstr(words));
    }
    for (const char* socket : {"control", "dev/uverbs0"}) {
        const Fd peer = must(connect_unix((sim.directory() / socket).c_str(), SOCK_SEQPACKET));
        must(send_message(peer.get(), std::as_bytes(std::span("garbage")), std::array{0, 1, 2}));
    }
    EXPECT_EQ(sim.commands("mlx5_0"), before);
    EXPECT_EQ(run({"ibv_devinfo"}, sim.environment()).status, 0);
}

}  // namespace
}  // namespace verbshare::test
