#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/host/event_loop.h"
#include "base/host/files.h"
#include "proto/kubelet/device_plugin.pb.h"
#include "proto/kubelet/pod_resources.pb.h"

namespace verbshare::test {

using Ids = std::vector<std::string>;

// What the running kubelet knows of one resource.
struct Advertised {
    v1beta1::DevicePluginOptions options;
    v1beta1::ListAndWatchResponse list;
    int registrations = 0;
    int lists = 0;  // since the last registration
    bool watching = false;
    Clock::time_point registered_at;
    Clock::time_point listed_at;

    Ids ids() const;
    Ids healthy() const;
};

// The kubelet's sockets and its calls to plugins, for any device plugin. Like the real one, it
// calls a plugin back before it answers Register, and drops a stream with a message over 4 MiB.
// Admission is in pods.h. Any thread may use it.
class Kubelet {
public:
    enum class PodResources { kServed, kRefused, kAbsent };
    using Condition = std::function<bool(const Advertised&)>;

    // Starts, with its directories in `root`.
    explicit Kubelet(const Path& root);
    ~Kubelet();

    Path device_plugin_dir() const { return root_ / "device-plugins"; }
    Path pod_resources_socket() const { return root_ / "pod-resources/kubelet.sock"; }

    // Ends every stream and forgets every plugin.
    void stop();
    // Removes every socket in the device plugin directory first.
    void start();
    // When start() began to listen.
    Clock::time_point started_at() const;

    // Ends one stream, as the kubelet does by mistake when a plugin registers twice in a row.
    void drop(const std::string& resource);
    void refuse_registrations(bool refuse);

    Advertised advertised(const std::string& resource) const;
    // Waits for a watched list that meets the condition.
    Result<Advertised> await(const std::string& resource, const Condition& condition = nullptr,
                             std::chrono::seconds limit = std::chrono::seconds(60)) const;

    // An Error's code tells gRPC's: EINVAL, ENOSYS, ENOSPC, ETIMEDOUT (UNAVAILABLE), ETIME
    // (DEADLINE_EXCEEDED), or else EIO.
    Result<Ids> prefer(const std::string& resource, const Ids& available, const Ids& required,
                       int size) const;
    Result<v1beta1::ContainerAllocateResponse> allocate(const std::string& resource,
                                                        const Ids& ids) const;
    Result<> pre_start(const std::string& resource, const Ids& ids,
                       std::chrono::milliseconds timeout = std::chrono::seconds(30)) const;
    // Sends any bytes to any method of the service.
    Result<> call(const std::string& resource, const std::string& method,
                  const std::string& bytes) const;

    // Replaces the file, as the real one does once a container has all its IDs. It holds nothing.
    void write_checkpoint() const;
    void set_pod_list(v1::ListPodResourcesResponse pods);
    // kServed has the real rate limit: a burst of 10, then 100 a second.
    void set_pod_resources(PodResources mode);
    int pod_list_calls() const;
    int pod_list_refusals() const;

private:
    class Server;

    Path root_;
    std::unique_ptr<Server> server_;
};

}  // namespace verbshare::test
