#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/fd.h"
#include "base/host/files.h"
#include "plugin/backoff.h"
#include "proto/kubelet/device_plugin.pb.h"

namespace verbshare::plugin {

// In the device plugin directory.
inline constexpr const char* kKubeletSocket = "kubelet.sock";

v1beta1::DevicePluginOptions plugin_options();

// One resource's socket and its registration. It registers whenever no kubelet is watching.
// Destroying it removes the socket.
class Endpoint : public std::enable_shared_from_this<Endpoint> {
public:
    // Stands for one ListAndWatch call, which must end once this has expired.
    using Stream = std::weak_ptr<void>;
    struct Events {
        std::function<void(Fd connection)> accepted;
        std::function<void()> registration_changed;
    };

    Endpoint(EventLoop& loop, const Path& directory, std::string resource, Events events);
    Endpoint(const Endpoint&) = delete;
    ~Endpoint();

    // At the start, and when the kubelet's socket appears.
    void register_now();
    // Hangs up on the kubelet, and registers once it has had time to see that.
    void register_again();
    bool registered() const { return !streams_.empty(); }
    // Why it is not.
    const std::string& trouble() const { return trouble_; }

    Stream add_stream();
    void remove_stream(const Stream& stream);

private:
    void try_register();
    void on_answer(const Result<v1beta1::Empty>& answer);
    void retry(const Error& cause);
    Result<> listen();
    void accept_connection();
    void watch_for_hang_up(const Fd& connection);
    void note_dropped();

    EventLoop& loop_;
    const std::string resource_;
    const Path socket_path_;
    const Events events_;

    Fd listener_;
    Fd socket_file_;
    EventLoop::Subscription accepting_;
    // Of the connection that the kubelet made to answer the last registration.
    struct HangUpWatch {
        Fd connection;
        Fd epoll;
        EventLoop::Subscription watch;
    };
    std::optional<HangUpWatch> kubelet_;
    bool dropped_ = false;  // since that registration began
    std::set<std::shared_ptr<void>> streams_;
    bool registering_ = false;
    std::string trouble_ = "the kubelet has not answered yet";
    bool trouble_logged_ = false;
    Clock::time_point watched_since_;
    Backoff backoff_;
    EventLoop::Subscription retry_;
};

using Endpoints = std::map<std::string, std::shared_ptr<Endpoint>>;  // by resource

}  // namespace verbshare::plugin
