#include "tests/kubelet/plugin_process.h"

#include <netinet/in.h>

#include "tests/support/checks.h"

namespace verbshare::test {

Command plugin_command(const StateDir& state, const Kubelet& kubelet) {
    return {program("verbshare-plugin"), "--state-dir=" + state.root.native(),
            "--device-plugin-dir=" + kubelet.device_plugin_dir().native(),
            "--pod-resources-socket=" + kubelet.pod_resources_socket().native(),
            "--metrics-address=127.0.0.1:0"};
}

MetricsClient::MetricsClient(Process& plugin) {
    constexpr std::string_view kAddress = "127.0.0.1:";
    const bool started = plugin.says("plugin started");
    const std::string log = plugin.output();
    if (!started) throw std::runtime_error("the plugin did not start:\n" + log);
    port_ = std::stoi(log.substr(log.find(kAddress) + kAddress.size()));
}

Fd MetricsClient::connect() const {
    Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{AF_INET, htons(port_), {htonl(INADDR_LOOPBACK)}};
    if (::connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
        must(Result<>(fail_errno("cannot connect to the plugin")));
    }
    return fd;
}

Page MetricsClient::request(std::string_view bytes) const {
    const Fd fd = connect();
    ::send(fd.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    const auto answer = read_to_end(fd.get(), 64 << 20);
    if (!answer || !answer->starts_with("HTTP/1.1 ")) return {};
    return {std::stoi(answer->substr(answer->find(' '), 4)),
            answer->substr(answer->find("\r\n\r\n") + 4)};
}

Page MetricsClient::get(const std::string& path) const {
    return request("GET " + path + " HTTP/1.1\r\nHost: localhost\r\n\r\n");
}

std::optional<double> MetricsClient::metric(const std::string& series) const {
    const std::string page = get("/metrics").body;
    const size_t found = page.find("\n" + series + " ");
    if (found == std::string::npos) return std::nullopt;
    return std::stod(page.substr(found + series.size() + 2));
}

}  // namespace verbshare::test
