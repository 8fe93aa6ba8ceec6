#include "kube/api_client.h"

#include <curl/curl.h>
#include <google/protobuf/util/json_util.h>
#include <strings.h>

#include <algorithm>
#include <memory>

#include "base/host/printable.h"
#include "kube/api.pb.h"

namespace verbshare::kube {
namespace {

constexpr long kTimeoutSeconds = 5;
constexpr long kWatchSeconds = 1500;
// etcd takes objects of 1.5 MiB, and JSON can spend six bytes on one.
constexpr size_t kMaxReplySize = 16 << 20;
constexpr size_t kMaxTokenSize = 64 << 10;

struct Response {
    long status = 0;
    std::string body;
    std::chrono::seconds retry_after{};
    std::chrono::seconds clock_ahead{};
};

using GoOn = std::function<bool()>;

int ask_whether_to_go_on(const GoOn* go_on, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return (*go_on)() ? 0 : 1;
}

size_t take_body(char* bytes, size_t /*one*/, size_t size, Response* response) {
    if (response->body.size() + size > kMaxReplySize) return 0;
    response->body.append(bytes, size);
    return size;
}

size_t take_header(char* bytes, size_t /*one*/, size_t size, Response* response) {
    const std::string line(bytes, size);
    if (strncasecmp(line.c_str(), "date:", 5) != 0) return size;
    const time_t date = curl_getdate(line.c_str() + 5, nullptr);
    if (date > 0) response->clock_ahead = std::chrono::seconds(date - time(nullptr));
    return size;
}

Result<std::string> read_token(const Path& path) {
    constexpr const char* kFix = "mount the service account's token there";
    auto token = read_file(path, kMaxTokenSize);
    if (!token) return token.error().with_fix(kFix);
    token->erase(token->find_last_not_of("\r\n") + 1);
    if (token->empty() || !std::ranges::all_of(*token, [](char c) { return c > ' ' && c <= '~'; }))
        return fail(EINVAL, path, " is not a token").with_fix(kFix);
    return token;
}

const char* content_type_of(Verb verb) {
    if (verb == Verb::kPatch) return "Content-Type: application/strategic-merge-patch+json";
    if (verb == Verb::kApply) return "Content-Type: application/apply-patch+yaml";
    return "Content-Type: application/json";
}

const char* method_of(Verb verb) {
    if (verb == Verb::kDelete) return "DELETE";
    return verb == Verb::kGet ? "GET" : verb == Verb::kCreate ? "POST" : "PATCH";
}

std::string with_query(const std::string& path, const std::string& query) {
    return path + (path.find('?') == std::string::npos ? "?" : "&") + query;
}

// With `watching`, it ends at the first byte of a successful answer's body.
Result<Response> exchange(const ApiClient::Options& options, Verb verb, const std::string& path,
                          const std::string& body, const GoOn* watching = nullptr) {
    const auto token = read_token(options.service_account / "token");
    if (!token) return token.error();
    const Path ca = options.service_account / "ca.crt";
    const bool ipv6 = options.host.find(':') != std::string::npos;
    const std::string server = "https://" + (ipv6 ? "[" + options.host + "]" : options.host) + ":" +
                               std::to_string(options.port);
    const std::string url =
        server +
        (verb == Verb::kApply ? with_query(path, "fieldManager=verbshare&force=true") : path);

    const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
        curl_slist_append(nullptr, content_type_of(verb)), curl_slist_free_all);
    const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                     curl_easy_cleanup);
    if (!headers || !handle) return fail(ENOMEM, "libcurl cannot start");
    Response response;
    std::array<char, CURL_ERROR_SIZE> detail{};
    CURL* curl = handle.get();
    curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method_of(verb));
    if (!body.empty()) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "verbshare-kube/" VERBSHARE_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token->c_str());
    // The token goes to that server alone: no other CA, no proxy and, by default, no redirect.
    curl_easy_setopt(curl, CURLOPT_CAINFO, ca.c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, kTimeoutSeconds);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &response);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &response);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
    const GoOn go_on = [&] {
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
        return (response.status != 200 || response.body.empty()) && (*watching)();
    };
    if (watching != nullptr) {
        curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kTimeoutSeconds);
        curl_easy_setopt(curl, CURLOPT_TIMEOUT, kWatchSeconds + kTimeoutSeconds);
        // A server that has vanished is noticed within about two minutes.
        curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
        curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, 30L);
        curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, 10L);
        curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
        curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, ask_whether_to_go_on);
        curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &go_on);
    }

    const CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
    // A watch that began may end in any way: load balancers cut those that are quiet.
    if (watching != nullptr && (response.status == 200 || code == CURLE_ABORTED_BY_CALLBACK))
        return Response{.status = 200};
    if (code == CURLE_WRITE_ERROR) {
        return fail(EMSGSIZE, "the answer has more than ", kMaxReplySize >> 20, " MiB")
            .with_fix("check that ", server, " is the API server");
    }
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
        return fail(EPROTO, "cannot trust ", server, ": ", detail.data())
            .with_fix("check that ", ca, " is the cluster's CA");
    }
    if (code != CURLE_OK) {
        return fail(EIO, "no answer from ", server, ": ", detail.data())
            .with_fix("check the API server, and that no NetworkPolicy keeps this pod from it");
    }
    curl_off_t retry_after = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
    response.retry_after = std::chrono::seconds(retry_after);
    return response;
}

bool parse_json(const std::string& json, Api::Message& message) {
    google::protobuf::util::JsonParseOptions options;
    options.ignore_unknown_fields = true;
    return google::protobuf::util::JsonStringToMessage(json, &message, options).ok();
}

Answer answer_of(const Result<Response>& outcome) {
    if (!outcome) {
        return {Outcome::kUnavailable, printable(std::string(outcome.error().cause())),
                printable(std::string(outcome.error().fix()))};
    }
    const Response& response = *outcome;
    if (response.status / 100 == 2) return {.clock_ahead = response.clock_ahead};
    k8s::Status status;
    // A load balancer's refusal is not a Status.
    if (!parse_json(response.body, status)) status.set_message(response.body);
    const std::string cause = printable(
        Text<511>("the API server answered ", response.status, ": ", status.message()).c_str());
    for (const k8s::Status::Cause& detail : status.details().causes()) {
        if (detail.reason() != "DisruptionBudget") continue;
        return {Outcome::kDisruptionBudget, printable(detail.message()),
                "let the budget allow it, or delete the pod"};
    }
    switch (response.status) {
        case 401:
            return {Outcome::kUnavailable, cause,
                    "check that the service account exists, and then recreate this node's "
                    "verbshare pod"};
        case 403:
            return {Outcome::kRefused, cause,
                    "check the chart's ClusterRole and its binding, and the namespace's quota"};
        case 404:
            // That of a proxy, or of an API that is not served, says nothing about the object.
            if (!status.details().name().empty()) return {Outcome::kNotFound, cause};
            return {
                Outcome::kRefused, cause,
                "check that --api-host is the API server, and for DRA that it is 1.34 or later"};
        case 409:
            return {Outcome::kConflict, cause};
        case 429:
        case 502:
        case 503:
        case 504:
            return {Outcome::kUnavailable, cause, "check the API server's load and health",
                    response.retry_after};
        default:
            return {Outcome::kRefused, cause};
    }
}

}  // namespace

bool is_object_name(std::string_view name) {
    return !name.empty() && name.size() <= 253 && name.front() != '.' &&
           name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string::npos;
}

OutagePause::OutagePause(const std::string& node)
    : spread_percent_(static_cast<int>(std::hash<std::string>()(node) % 25)) {}

std::chrono::milliseconds OutagePause::next(const Answer& failure) {
    using namespace std::chrono_literals;
    last_ = std::clamp(2 * last_, 1s, 30s);
    const std::chrono::milliseconds pause = std::clamp(failure.retry_after, last_, 300s);
    // Up to a quarter more, so that a fleet does not come back in step.
    return pause + pause * spread_percent_ / 100;
}

ApiClient::ApiClient(Options options) : options_(std::move(options)) {
    // Before libcurl 7.84, two threads' first calls would race to do this.
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

Answer ApiClient::call(Verb verb, const std::string& path, const Message* body, Message* reply) {
    std::string json;
    if (body != nullptr && !google::protobuf::util::MessageToJsonString(*body, &json).ok())
        return {Outcome::kRefused, "the request cannot be written as JSON"};
    const auto response = exchange(options_, verb, path, json);
    Answer answer = answer_of(response);
    answer.status = response ? response->status : 0;
    if (answer && reply != nullptr && !parse_json(response->body, *reply)) {
        return {Outcome::kRefused, "the answer is not a " + reply->GetDescriptor()->name(),
                "check that --api-host is the API server"};
    }
    return answer;
}

// The events are not read, since the caller lists again after any of them. That is also what it
// must do for a version that is too old (410), which the server may say in an event or in its
// status.
Answer ApiClient::watch(const std::string& path, const std::string& version, const GoOn& go_on) {
    if (!is_object_name(version)) {
        return {Outcome::kRefused, "the list has no resourceVersion",
                "check that --api-host is the API server"};
    }
    const auto response =
        exchange(options_, Verb::kGet,
                 with_query(path, "watch=true&resourceVersion=" + version +
                                      "&timeoutSeconds=" + std::to_string(kWatchSeconds)),
                 "", &go_on);
    return response && response->status == 410 ? Answer{} : answer_of(response);
}

}  // namespace verbshare::kube
