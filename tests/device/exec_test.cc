// Unmodified programs under `verbshare exec`. Most cases drain the NIC first, so that whatever a
// program gets must have come from its lease.
#include <arpa/inet.h>

#include <fstream>
#include <list>
#include <sstream>

#include "tests/device/holder.h"
#include "tests/exec/commands.h"

namespace verbshare::test {
namespace {

using Exec = HolderTest;
using ScarceExec = HolderTest;
using NoBlueFlameExec = HolderTest;

uint16_t unused_tcp_port() {
    const Fd probe(socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    EXPECT_EQ(bind(probe.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin_port);
}

// These servers take the first connection for their client's, so it cannot be tried.
bool is_listening(uint16_t port) {
    for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
        std::ifstream sockets(table);
        for (std::string line; std::getline(sockets, line);) {
            std::string slot, local, remote, state;
            std::istringstream(line) >> slot >> local >> remote >> state;
            if (state == "0A" && std::stoi(local.substr(local.size() - 4), nullptr, 16) == port) {
                return true;
            }
        }
    }
    return false;
}

// It uses libibverbs' private symbols, so another rdma-core needs its own copy.
std::string devinfo_program() {
    const char* libraries = getenv("LD_LIBRARY_PATH");
    if (libraries == nullptr) return "ibv_devinfo";
    const Path beside = Path(libraries) / "../bin/ibv_devinfo";
    return exists(beside) ? beside.string() : "ibv_devinfo";
}

size_t lines_from_verbshare(const std::string& output) {
    size_t count = 0;
    for (size_t at = 0; (at = output.find("verbshare: ", at)) != std::string::npos; ++at) {
        ++count;
    }
    return count;
}

TEST_F(Exec, DebiansToolsRunBetweenTwoLeasesOnADrainedNic) {
#if defined(__SANITIZE_ADDRESS__) || defined(VERBSHARE_TSAN)
    GTEST_SKIP() << "these programs lack the runtime that the sanitized preload needs";
#endif
    const Environment server_pod = node->new_container(1);
    const Environment client_pod = node->new_container(2);
    // Held, as by a pod's main process, so that no page is on the move while the NIC is drained.
    const Lease held_by_server = open_in(server_pod);
    const Lease held_by_client = open_in(client_pod);
    const Neighbour neighbour(*nic);

    const Outcome devinfo = run(under_exec({devinfo_program()}), client_pod);
    ASSERT_TRUE(succeeded(devinfo));
    EXPECT_TRUE(contains(devinfo.output, "PORT_ACTIVE"));

    const std::string info = run({program("verbshare"), "info", "--json"}, client_pod).output;
    const std::string gid = json_at(info, "devices/0/ports/0/gidIndex");
    const bool roce = json_at(info, "devices/0/ports/0/linkLayer") == "\"ether\"";
    const Command pingpong = roce ? Command{"-g", gid} : Command{};
    const Command perftest = Command{"-F", "-s", "4096"} + (roce ? Command{"-x", gid} : Command{});
    for (const auto& [tool, result] : std::vector<std::pair<Command, std::string>>{
             {Command{"ibv_rc_pingpong", "-c", "-e"} + pingpong, "163840 bytes in"},
             {Command{"ib_write_bw"} + perftest, " 4096       20 "},
             {Command{"ib_read_bw"} + perftest, " 4096       20 "},
             {Command{"ib_send_bw"} + perftest, " 4096       20 "}}) {
        SCOPED_TRACE(tool[0]);
        const uint16_t port = unused_tcp_port();
        const Command command = under_exec(tool + Command{"-n", "20", "-p", std::to_string(port)});
        Process server(command, server_pod);
        ASSERT_TRUE(eventually([&] { return is_listening(port) || !server.running(); }));
        ASSERT_TRUE(server.running()) << server.output();
        const Outcome client = run(command + Command{"127.0.0.1"}, client_pod);
        ASSERT_TRUE(succeeded(client)) << server.output();
        EXPECT_TRUE(contains(client.output, result));
        EXPECT_EQ(server.wait(), 0) << server.output();
        EXPECT_EQ(server.output().find("invalid data"), std::string::npos);
    }
}

TEST_F(Exec, AProgramThatFindsVerbsByDlvsymIsOnTheLease) {
    const Environment container = node->new_container(1);
    const Neighbour neighbour(*nic);
    EXPECT_EQ(run({test_program("dlvsym-verbs")}, container).status, 1);
    EXPECT_EQ(run(under_exec({test_program("dlvsym-verbs")}), container).output,
              nic->name() + "\n");
}

TEST_F(Exec, AProgramOpensTheDeviceManyTimesAndInAForkedChild) {
    const Environment container = node->new_container(4);
    const Neighbour neighbour(*nic);
    EXPECT_TRUE(succeeded(
        run(plain_verbs({"open", "close", "open", "qps=3", "open-devx", "umem", "qps=3", "open",
                         "close", "fork", "open", "tds=1", "close-fds", "open-devx", "qps=1"}),
            container)));
}

TEST_F(Exec, AProgramThatClosesEveryFdKeepsTheFilesThatTakeTheirNumbers) {
    const Command rest{"close-fds", "open-files", "open", "qps=1", "check-files"};
    for (const Command& start : {Command{"list", "fork"}, {"list"}}) {
        EXPECT_TRUE(succeeded(run(plain_verbs(start + rest), node->new_container(1))));
    }
}

// The second context has the first one's fd, and the lease's fds are where they were.
TEST_F(Exec, AProgramThatClosesEveryFdBorrowsAfresh) {
    const Command steps{"open", "tds=1", "close-fds", "open",
                        "tds=" + std::to_string(tds_per_page() + 1)};
    EXPECT_TRUE(succeeded(run(plain_verbs(steps), node->new_container(2))));
}

// All are open before any makes a QP, and none ends before all have made theirs.
TEST_F(Exec, SixteenProcessesMakeQpsOnOneUnit) {
    const Environment container = node->new_container(1);
    const Lease held = open_in(container);
    const Neighbour neighbour(*nic);
    std::list<Process> ranks;
    for (int rank = 0; rank < 16; ++rank) {
        ranks.emplace_back(plain_verbs({"open", "wait", "qps=3", "wait"}), container);
    }
    for (const char* step : {"open: ok", "qps: ok"}) {
        for (Process& rank : ranks)
            ASSERT_TRUE(rank.says(step)) << rank.output();
        for (Process& rank : ranks)
            rank.send("\n");
    }
    for (Process& rank : ranks)
        EXPECT_EQ(rank.wait(), 0) << rank.output();
}

TEST_F(Exec, TheServerAndClientOfManyQpsShareALease) {
#if defined(__SANITIZE_ADDRESS__) || defined(VERBSHARE_TSAN)
    GTEST_SKIP() << "these programs lack the runtime that the sanitized preload needs";
#endif
    if (getenv("VERBSHARE_SIM_DIR") == nullptr) GTEST_SKIP() << "slow in the VM, and no different";
    for (const uint32_t units : {1, 4}) {
        const Environment container = node->new_container(units);
        const uint16_t port = unused_tcp_port();
        const Command command = under_exec(
            {"ib_write_bw", "-q", "128", "-F", "-s", "64", "-n", "5", "-p", std::to_string(port)},
            {"--report", "--json"});
        Process server(command, container);
        ASSERT_TRUE(eventually([&] { return is_listening(port) || !server.running(); }));
        const Outcome client = run(command + Command{"127.0.0.1"}, container);
        ASSERT_TRUE(succeeded(client)) << server.output();
        EXPECT_EQ(server.wait(), 0) << server.output();
        EXPECT_EQ(json_at(client.output, "devices/0/request/td"),
                  getpagesize() == 65536 ? "2" : "1");
    }
}

TEST_F(Exec, AProgramsOwnVarIsTheLeases) {
    const Environment container = node->new_container(0, 1);
    const Lease lease = open_in(container);
    const std::string page = "page " + std::to_string(lease.map_var(0)->page_id) + " ok\n";
    const Neighbour neighbour(*nic);
    EXPECT_EQ(run(plain_verbs({"open-devx", "var-and-free", "var"}), container).output,
              "open-devx: ok\nvar-and-free: " + page + "var: " + page);
}

TEST_F(Exec, PastTheQuotaThereIsAnErrorAndOneLineThatSaysWhatToRequest) {
    const std::string all = "tds=" + std::to_string(tds_per_page());
    const Environment container = node->new_container(1);
    const Outcome tds = run(plain_verbs({"open", all, "tds=1", "tds=1", "qps=1"}), container);
    EXPECT_EQ(tds.status, 1);
    EXPECT_TRUE(contains(tds.output, "tds: ok\nverbshare: "));
    EXPECT_TRUE(contains(tds.output, "tds: Disk quota exceeded\ntds: Disk quota exceeded\n"));
    EXPECT_TRUE(contains(tds.output, "request more rdma/mlx5-td"));
    EXPECT_EQ(lines_from_verbshare(tds.output), 1) << tds.output;

    const Outcome var = run(plain_verbs({"open", "var"}, {"--report"}), container);
    EXPECT_TRUE(contains(var.output, "request more rdma/mlx5-var"));
    EXPECT_TRUE(
        contains(var.output, "request at least rdma/mlx5-td: 0, rdma/mlx5-var: 1 (the pool's"));
}

TEST_F(Exec, AProgramImportsTheLeaseByItself) {
    const Environment container = node->new_container(2);
    const Neighbour neighbour(*nic);
    // Through a shell, which never opens the lease itself.
    const std::string script = "echo {pci} {ibdev}; exec $0 import={fd} import-pd={pd} tds=1 qps=1";
    const Outcome imported =
        run(under_exec({"sh", "-c", script, test_program("plain-verbs")}), container);
    EXPECT_TRUE(succeeded(imported));
    EXPECT_TRUE(contains(imported.output, nic->address() + " " + nic->name() + "\n"));
}

TEST_F(Exec, ProcessesShareThePagesAndTheReportAddsThemUp) {
    if (getpagesize() != 4096) GTEST_SKIP() << "the counts are those of 4 KiB pages";
    const Environment container = node->new_container(3, 1);
    // The first process still has its pages when the second starts, and the second crashes.
    const Command steps{"open", "qps=5", "fork", "open", "qps=5", "var", "crash"};
    const Outcome shared = run(plain_verbs(steps, {"--processes=2", "--report"}), container);
    EXPECT_TRUE(contains(shared.output, "qps: ok\nvar: page"));
    EXPECT_TRUE(
        contains(shared.output,
                 "4/4 pages and 1/1 VARs; request rdma/mlx5-td: 3, rdma/mlx5-var: 1 (the pool's"));
}

TEST_F(Exec, AProgramThatLinksTheLibraryRunsUnderItToo) {
    const Environment container = node->new_container(2, 1);
    const Neighbour neighbour(*nic);
    EXPECT_TRUE(succeeded(run(under_exec(under_exec({program("verbshare-hello")})), container)));
}

TEST_F(Exec, TheLibraryGivesTheLeasesPdOnAContextThatThePreloadOpened) {
    const Outcome outcome = run(under_exec({test_program("import-pd")}), node->new_container(1));
    EXPECT_TRUE(succeeded(outcome));
    EXPECT_EQ(outcome.output, "it arrived\n");
}

TEST_F(Exec, AProgramJoinsTheLeaseAfterTheAgentHasRestarted) {
    Process script(under_exec({"sh", "-c", "echo started; read go; exec $0 open qps=1",
                               test_program("plain-verbs")}),
                   node->new_container(1));
    ASSERT_TRUE(script.says("started"));
    node->start_agent();
    script.send("\n");
    EXPECT_EQ(script.wait(), 0) << script.output();
    EXPECT_TRUE(eventually([&] { return node->at_rest(); }));
}

TEST_F(Exec, AFailureToPinNamesTheLimitAndTheRuntimesSetting) {
    const Environment container = node->new_container(1);
    EXPECT_EQ(in_child([&] {
                  ASSERT_TRUE(limit_memlock(1 << 20));
                  const Outcome pinned = run(plain_verbs({"open", "pin-mib=2"}), container);
                  EXPECT_EQ(pinned.status, 1);
                  EXPECT_TRUE(contains(pinned.output, "the memlock limit is 1 MiB"));
                  EXPECT_TRUE(contains(pinned.output, "LimitMEMLOCK=infinity"));
              }),
              0);
}

// Runs with what a grant mounts, a stand-in for the device node, and no variable of verbshare's.
class ExecInAPod : public HolderTest {
protected:
    Outcome run_in_pod(const Command& command, const Environment& container) {
        const Path files = node->state().pod_files() / node->inventory().pod_files();
        return run(
            Command{source_dir() / "tests/exec/as-pod", files, nic->node().filename()} + command,
            container);
    }

    const Command exec{"/run/verbshare/bin/verbshare", "exec"};
};

TEST_F(ExecInAPod, RanksThatAreWrappedOneByOneShareTheLease) {
    const std::string ranks = R"("$@" & first=$!; "$@" && wait $first)";
    const Outcome outcome = run_in_pod(Command{"sh", "-c", ranks, "sh"} + exec +
                                           Command{test_program("plain-verbs"), "open", "qps=5"},
                                       node->new_container(1));
    if (outcome.status == 77) GTEST_SKIP() << "cannot make a mount namespace";
    EXPECT_TRUE(succeeded(outcome));
}

TEST_F(ExecInAPod, LibrdmacmBindsAndMakesAQpOnTheLease) {
    if (getenv("VERBSHARE_SIM_DIR") != nullptr) GTEST_SKIP() << "the simulator has no rdma_cm";
    if (nic->emulated()) run({"modprobe", "rdma_ucm"});
    if (!exists(Path("/dev/infiniband/rdma_cm"))) GTEST_SKIP() << "rdma_ucm is not loaded";
    if (!exists(Path(test_program("cm-bind")))) GTEST_SKIP() << "built without librdmacm-dev";
    const Environment container = node->new_container(1);
    const Lease lease = open_in(container);
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(lease.device().context, 1, 0, &entry, 0) != 0 ||
        entry.gid_type != IBV_GID_TYPE_IB) {
        GTEST_SKIP() << "the port is not InfiniBand";
    }
    std::array<char, INET6_ADDRSTRLEN> gid{};
    inet_ntop(AF_INET6, entry.gid.raw, gid.data(), gid.size());
    const Neighbour neighbour(*nic);

    const Outcome bound =
        run_in_pod(exec + Command{test_program("cm-bind"), gid.data()}, container);
    if (bound.status == 77) GTEST_SKIP() << "cannot make a mount namespace";
    EXPECT_EQ(bound.output, "made a QP on " + nic->name() + "\n");
}

TEST_F(ScarceExec, AProgramSeesOnlyTheDeviceThatItWasGranted) {
    const Environment container = node->new_container(1);
    ASSERT_TRUE(contains(run({test_program("plain-verbs"), "list"}).output, " mlx5_1 "));
    EXPECT_EQ(run(plain_verbs({"list"}), container).output, "list: " + nic->name() + " ok\n");
}

TEST_F(NoBlueFlameExec, QpsNeedNoPage) {
    const Outcome outcome =
        run(plain_verbs({"open", "qps=3"}, {"--processes", "2"}), node->new_container(0, 1));
    EXPECT_EQ(outcome.output, "open: ok\nqps: ok\n");
}

}  // namespace
}  // namespace verbshare::test
