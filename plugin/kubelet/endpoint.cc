#include "plugin/kubelet/endpoint.h"

#include <sys/epoll.h>
#include <zlib.h>

#include "base/host/file_id.h"
#include "base/host/log.h"
#include "base/unix_socket.h"
#include "plugin/kubelet/client.h"
#include "plugin/threads.h"
#include "proto/kubelet/device_plugin.grpc.pb.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;

constexpr auto kRegisterTimeout = 15s;  // the kubelet takes up to 10 s to call back
constexpr auto kWatchTimeout = 3s;
// Failures before the pauses have grown to this are the usual course of a kubelet's restart.
constexpr auto kPauseWorthLogging = 1s;

// A socket's path has at most 107 bytes, and the kubelet may see the directory at a longer path
// than the plugin does. A name that is no longer than kubelet.sock fits wherever that does.
std::string socket_name(const std::string& resource) {
    const auto checksum =
        crc32_z(0, reinterpret_cast<const Bytef*>(resource.data()), resource.size());
    return std::string("vs-").append(Text<15>(Hex{checksum}).view().substr(2));
}

Error stopped_watching() {
    return fail(ECONNRESET, "the kubelet stopped watching");
}

}  // namespace

v1beta1::DevicePluginOptions plugin_options() {
    v1beta1::DevicePluginOptions options;
    options.set_pre_start_required(true);
    options.set_get_preferred_allocation_available(true);
    return options;
}

Endpoint::Endpoint(EventLoop& loop, const Path& directory, std::string resource, Events events)
    : loop_(loop),
      resource_(std::move(resource)),
      socket_path_(directory / socket_name(resource_)),
      events_(std::move(events)) {}

Endpoint::~Endpoint() {
    // Unless it is a later plugin's.
    if (is_same_file(socket_file_, socket_path_)) unlink(socket_path_.c_str());
}

void Endpoint::register_now() {
    backoff_.reset();
    // A kubelet removes every socket as it starts, so these streams are not the new one's.
    if (registered() && !is_same_file(socket_file_, socket_path_)) {
        streams_.clear();
        events_.registration_changed();
    }
    try_register();
}

void Endpoint::register_again() {
    if (!registered() || !kubelet_) return;
    shutdown(kubelet_->connection.get(), SHUT_RDWR);
    streams_.clear();
    note_dropped();
    retry_ = loop_.after(250ms, [this] { try_register(); });
}

void Endpoint::try_register() {
    if (registered() || registering_) return;
    retry_.reset();
    // The kubelet comes first: once it accepts connections, it has finished removing sockets.
    auto kubelet = connect_unix((socket_path_.parent_path() / kKubeletSocket).c_str(),
                                SOCK_STREAM | SOCK_NONBLOCK);
    if (!kubelet) {
        return retry(
            kubelet.error().with_fix("start the kubelet, or pass its --device-plugin-dir"));
    }
    if (auto listening = listen(); !listening) return retry(listening.error());

    v1beta1::RegisterRequest request;
    request.set_version("v1beta1");
    request.set_endpoint(socket_path_.filename());
    request.set_resource_name(resource_);
    *request.mutable_options() = plugin_options();
    const Result<> started = start_thread([&loop = loop_, weak = weak_from_this(), request,
                                           connection = std::make_shared<Fd>(std::move(*kubelet))] {
        const auto answer =
            call_kubelet(std::move(*connection), &v1beta1::Registration::Stub::Register, request,
                         kRegisterTimeout);
        on_loop(loop, [&] {
            if (const auto self = weak.lock()) self->on_answer(answer);
        });
    });
    if (!started) return retry(started.error());
    registering_ = true;
    dropped_ = false;
    kubelet_.reset();
}

void Endpoint::on_answer(const Result<v1beta1::Empty>& answer) {
    registering_ = false;
    if (registered()) return;
    if (!answer) return retry(answer.error());
    if (dropped_) return retry(stopped_watching());
    retry_ = loop_.after(kWatchTimeout, [this] {
        retry(fail(ETIME, "the kubelet took the registration but does not watch")
                  .with_fix("see its log"));
    });
}

void Endpoint::retry(const Error& cause) {
    const Clock::duration pause = backoff_.next();
    trouble_ = cause.message.view();
    if (pause >= kPauseWorthLogging && !std::exchange(trouble_logged_, true)) {
        log::warn("not registered", {{"resource", resource_}, {"reason", trouble_}});
    }
    retry_ = loop_.after(pause, [this] { try_register(); });
}

Result<> Endpoint::listen() {
    if (accepting_ && is_same_file(socket_file_, socket_path_)) return {};
    accepting_.reset();
    auto listener = listen_unix(socket_path_.c_str(), SOCK_STREAM | SOCK_NONBLOCK, 0600);
    if (!listener) return listener.error();
    auto file = open_file(socket_path_.c_str(), O_PATH);
    if (!file) return file.error();
    listener_ = std::move(*listener);
    socket_file_ = std::move(*file);
    auto watch = loop_.when_readable(listener_.get(), [this] { accept_connection(); });
    if (!watch) return watch.error();
    accepting_ = *watch;
    return {};
}

void Endpoint::accept_connection() {
    Fd connection(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (connection) {
        if (registering_) watch_for_hang_up(connection);
        events_.accepted(std::move(connection));
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        // Watching on would spin. The registration fails, and the next one listens again.
        accepting_.reset();
        listener_.reset();
    }
}

// Up to 1.34, a kubelet that sees the last plugin's stream end drops whichever plugin has that
// resource by then. gRPC takes a second to tell, which is all that a failure here costs.
void Endpoint::watch_for_hang_up(const Fd& connection) {
    kubelet_.reset();
    auto copy = duplicate(connection.get());
    Fd epoll(epoll_create1(EPOLL_CLOEXEC));
    epoll_event hang_up{.events = EPOLLRDHUP};
    if (!copy || epoll_ctl(epoll.get(), EPOLL_CTL_ADD, copy->get(), &hang_up) != 0) return;
    auto watch = loop_.when_readable(epoll.get(), [this] {
        kubelet_.reset();
        dropped_ = true;
        streams_.clear();
        if (!registering_) note_dropped();
    });
    if (watch) kubelet_.emplace(HangUpWatch{std::move(*copy), std::move(epoll), std::move(*watch)});
}

Endpoint::Stream Endpoint::add_stream() {
    Stream stream = *streams_.insert(std::make_shared<char>()).first;
    retry_.reset();
    watched_since_ = Clock::now();
    trouble_logged_ = false;
    log::info("registered", {{"resource", resource_}, {"socket", socket_path_.native()}});
    events_.registration_changed();
    return stream;
}

void Endpoint::remove_stream(const Stream& stream) {
    if (streams_.erase(stream.lock()) == 0 || registered()) return;
    note_dropped();
}

void Endpoint::note_dropped() {
    kubelet_.reset();
    log::info("kubelet stopped watching", {{"resource", resource_}});
    // Not for a kubelet that drops every stream at once.
    if (Clock::now() - watched_since_ > kWatchTimeout) backoff_.reset();
    retry(stopped_watching());
    events_.registration_changed();
}

}  // namespace verbshare::plugin
