#include <sys/socket.h>

#include "tests/system/plugin/plugin_alone.h"

namespace verbshare::test {
namespace {

using testing::HasSubstr;
using MetricsPort = PluginAlone;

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
    EXPECT_EQ(plugin->request("\x16\x03\x01\n\n").status, 405);
    EXPECT_EQ(plugin->request("GET \n\n").status, 404);
    EXPECT_EQ(plugin->request(std::string(8192, 'G')).status, 431);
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
    EXPECT_LE(list_directory(fds).size(), before + 64);
    must(kubelet.allocate(kTd, {"0000:00:00.0-td-0"}));
    char byte = 0;
    EXPECT_EQ(recv(idle.back().get(), &byte, 1, 0), 0) << "the newest is closed by its timeout";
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
