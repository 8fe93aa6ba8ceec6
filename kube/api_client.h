#pragma once

#include <google/protobuf/message.h>

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "base/host/files.h"

// Calls to the Kubernetes API server. Nothing here knows what verbshare says with them.
namespace verbshare::kube {

enum class Verb {
    kGet,
    kCreate,
    kPatch,  // a strategic merge
    kApply,  // server-side: it creates the object, or sets these fields of it
    kDelete,
};

enum class Outcome {
    kDone,
    kNotFound,
    kConflict,          // the object exists already, or a precondition failed
    kDisruptionBudget,  // it forbids this eviction for now
    kRefused,           // this call; others may pass
    kUnavailable,       // any call would fail now: no answer, throttling, or a bad token
};

struct Answer {
    Outcome outcome = Outcome::kDone;
    // Of a failure. Both are printable.
    std::string cause;
    std::string fix;
    std::chrono::seconds retry_after{};
    // How far the server's clock is ahead of this node's, to within a second.
    std::chrono::seconds clock_ahead{};
    // HTTP's, or 0 with no answer.
    long status = 0;

    explicit operator bool() const { return outcome == Outcome::kDone; }
    Error error() const { return fail(EIO, cause).with_fix(fix); }
};

// Whether an object can have this name, which is then safe in a path.
bool is_object_name(std::string_view name);

// The pause before the next call, which grows while the API server is unavailable.
class OutagePause {
public:
    explicit OutagePause(const std::string& node);
    // From 1 s to 30 s, or as long as the server asks, up to 5 minutes.
    std::chrono::milliseconds next(const Answer& failure);
    // Returns whether there was an outage.
    bool reset() { return std::exchange(last_, {}).count() > 0; }

private:
    int spread_percent_;
    std::chrono::seconds last_{};
};

class Api {
public:
    using Message = google::protobuf::Message;

    virtual ~Api() = default;
    // `body` and `reply` are messages of api.proto, or null.
    virtual Answer call(Verb verb, const std::string& path, const Message* body,
                        Message* reply) = 0;
    // Waits until anything that the list at `path` holds has changed since `version`, or may have.
    // It also ends once `go_on`, which is asked about every second, says no.
    virtual Answer watch(const std::string& path, const std::string& version,
                         const std::function<bool()>& go_on) = 0;
};

// Any thread may use it. Each call blocks for 5 s at most, and has a connection of its own. So it
// reads the token and the CA afresh as the kubelet rotates them, and an idle node holds nothing
// open on the server but a watch.
class ApiClient : public Api {
public:
    struct Options {
        std::string host;
        uint16_t port = 443;
        // It has `token` and `ca.crt`.
        Path service_account = "/var/run/secrets/kubernetes.io/serviceaccount";
    };

    explicit ApiClient(Options options);
    Answer call(Verb verb, const std::string& path, const Message* body, Message* reply) override;
    Answer watch(const std::string& path, const std::string& version,
                 const std::function<bool()>& go_on) override;

private:
    Options options_;
};

}  // namespace verbshare::kube
