#include <sys/socket.h>

#include "base/unix_socket.h"
#include "tests/system/plugin/plugin_alone.h"

namespace verbshare::test {
namespace {

using testing::HasSubstr;
using MetricsPort = PluginAlone;

// Beside 64 clients, as many that were dropped may not be closed yet.
constexpr size_t kMostClientFds = 128;

TEST_F(MetricsPort, WithNoAgentItIsAliveButNotReady) {
    serve(inventory_of(1, 4, 0));
    EXPECT_EQ(plugin->get("/healthz").status, 200);
    const Page ready = plugin->get("/readyz?verbose");
    EXPECT_EQ(ready.status, 503);
    EXPECT_THAT(ready.body, HasSubstr("no agent runs on"));
    EXPECT_EQ(plugin->metric("verbshare_agent_connected"), 0);
    EXPECT_EQ(plugin->metric("verbshare_build_info{version=\"" VERBSHARE_VERSION "\"}"), 1);
}

TEST_F(MetricsPort, BadRequestsAreRefused) {
    serve(inventory_of(1, 4, 0));
    EXPECT_EQ(plugin->get("/../inventory").status, 404);
    EXPECT_EQ(plugin->request("POST /metrics HTTP/1.1\r\n\r\n").status, 405);
    for (const std::string& bad :
         {std::string("\x16\x03\x01\n\n"), std::string("GET \n\n"),
          "GET /healthz HTTP/1.1\r\nA: " + std::string(8192, 'a') + "\r\n\r\n"}) {
        const int status = plugin->request(bad).status;
        EXPECT_TRUE(status == 0 || status >= 400) << status << " for " << bad.substr(0, 20);
    }
    const Page head = plugin->request("HEAD /metrics HTTP/1.0\r\n\r\n");
    EXPECT_EQ(head.status, 200);
    EXPECT_EQ(head.body, "");
}

TEST_F(MetricsPort, IdleConnectionsHoldBoundedFdsAndStopNoProbe) {
    serve(inventory_of(1, 4, 0));
    const Path fds = "/proc/" + std::to_string(plugin->pid()) + "/fd";
    const size_t before = list_directory(fds).size();
    std::vector<Fd> idle;
    while (idle.size() < 300) {
        idle.push_back(plugin->connect());
        if (idle.size() % 50 == 0) {
            EXPECT_EQ(plugin->get("/healthz").status, 200);
        }
    }
    EXPECT_LE(list_directory(fds).size(), before + kMostClientFds);
    must(kubelet.allocate(kTd, {"0000:00:00.0-td-0"}));
    char byte = 0;
    EXPECT_EQ(recv(idle.at(200).get(), &byte, 1, MSG_DONTWAIT), 0) << "64 newer ones push it out";
    EXPECT_EQ(recv(idle.back().get(), &byte, 1, 0), 0) << "the newest is closed by its timeout";
}

TEST_F(MetricsPort, ScrapesThatWaitForAHungAgentAreBoundedToo) {
    const Fd silent_agent = must(listen_unix(state().control_socket().c_str(), SOCK_STREAM, 0600));
    serve(inventory_of(1, 4, 0));
    const Path fds = "/proc/" + std::to_string(plugin->pid()) + "/fd";
    const size_t before = list_directory(fds).size();
    std::vector<Fd> waiting;
    while (waiting.size() < 300) {
        must(write_all(waiting.emplace_back(plugin->connect()).get(),
                       "GET /metrics HTTP/1.0\r\n\r\n"));
        if (waiting.size() % 50 == 0) {
            EXPECT_EQ(plugin->get("/healthz").status, 200);
        }
    }
    EXPECT_LE(list_directory(fds).size(), before + kMostClientFds);
    EXPECT_THAT(must(read_to_end(waiting.back().get(), 1 << 20)),
                HasSubstr("\nverbshare_agent_connected 0"));
}

TEST_F(MetricsPort, APortInUseIsAClearError) {
    serve(inventory_of(1, 4, 0));
    const std::string log = plugin->output();
    const size_t address = log.find("127.0.0.1:");
    Command second = plugin_command({scratch() / "other-state"}, kubelet);
    second.back() = "--metrics-address=" + log.substr(address, log.find('\n', address) - address);
    const Outcome outcome = run(second);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output, HasSubstr("already in use; choose another --metrics-address"));
}

}  // namespace
}  // namespace verbshare::test
