#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "base/host/files.h"
#include "plugin/kubelet/list_stream.h"
#include "plugin/pacing.h"
#include "proto/kubelet/device_plugin.pb.h"

namespace verbshare::plugin {

// In the device plugin directory.
inline constexpr const char* kKubeletSocket = "kubelet.sock";

v1beta1::DevicePluginOptions plugin_options();

// One resource's socket, its registration and its ListAndWatch streams. It registers whenever no
// kubelet is watching. Destroying it removes the socket.
class Endpoint : public std::enable_shared_from_this<Endpoint> {
public:
    // `changed` is called when registered() has changed.
    Endpoint(EventLoop& loop, Rpc& rpc, const Path& directory, std::string resource,
             std::function<void()> changed);
    Endpoint(const Endpoint&) = delete;
    ~Endpoint();

    // At the start, and when the kubelet's socket appears.
    void register_now();
    bool registered() const { return !streams_.empty(); }
    // Why it is not.
    const std::string& trouble() const { return trouble_; }

    void add_stream(const std::shared_ptr<ListStream>& stream);
    // A serialized ListAndWatchResponse. The kubelet is sent it only if it differs from the last.
    void set_list(std::string list);
    // Tells the kubelet that the resource has no units any more.
    void withdraw();

private:
    void try_register();
    void on_answer(const Result<v1beta1::Empty>& answer);
    void retry(const Error& cause);
    Result<> listen();
    void accept_connection();
    void remove_stream(const std::shared_ptr<ListStream>& stream);
    void end_streams();

    EventLoop& loop_;
    Rpc& rpc_;
    const std::string resource_;
    const Path socket_path_;
    std::function<void()> changed_;

    Fd listener_;
    Fd socket_file_;
    EventLoop::Subscription accepting_;
    std::set<std::shared_ptr<ListStream>> streams_;
    std::string list_;
    bool registering_ = false;
    std::string trouble_ = "the kubelet has not answered yet";
    bool trouble_logged_ = false;
    Clock::time_point watched_since_;
    Backoff backoff_;
    EventLoop::Subscription retry_;
};

}  // namespace verbshare::plugin
