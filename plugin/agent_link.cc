#include "plugin/agent_link.h"

#include "base/host/log.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;

constexpr auto kAnswerTimeout = 3s;
constexpr auto kRetryPause = 100ms;

}  // namespace

Result<> AgentLink::listen(Listener listener) {
    return listening_.start([this, listener = std::move(listener)](bool woken) {
        if (woken) backoff_.reset();
        const Error cause = read_inventories(listener);
        agent_is_older_ = cause.code == ENOSYS;
        if (cause.code != ETIME) listener(explain(cause));
        return backoff_.next();
    });
}

// Returns when the agent goes, or with ETIME after a day with no change.
Error AgentLink::read_inventories(const Listener& listener) {
    auto agent = ControlClient::connect(state_);
    if (!agent) return agent.error();
    pb::Request request;
    request.mutable_inventory()->set_wait(true);
    while (true) {
        const auto reply = agent->call(request, 24h);
        if (!reply) return reply.error();
        agent_is_older_ = false;
        listener(reply->inventory());
    }
}

void AgentLink::tell(const pb::Request& request) {
    if (telling_ && telling_->call(request, kAnswerTimeout)) return;
    telling_.reset();
    auto agent = ControlClient::connect(state_);
    const auto reply = agent ? agent->call(request, kAnswerTimeout) : agent.error();
    if (reply) telling_ = std::move(*agent);
    if (reply || means_agent_away(reply.code()) || agent_is_older_) return;
    log::warn("agent refused an update", {{"reason", reply.error().message.view()}});
}

Result<pb::Reply> AgentLink::status() const {
    pb::Request request;
    request.mutable_status();
    const auto reply = call_agent(state_, request, kAnswerTimeout);
    return reply ? reply : explain(reply.error());
}

Result<> AgentLink::prepare_lease(const std::vector<std::string>& grants,
                                  Clock::time_point deadline) {
    ++preparing_;
    const Result<> prepared = ask_for_lease(grants, deadline);
    --preparing_;
    return prepared;
}

Result<> AgentLink::ask_for_lease(const std::vector<std::string>& grants,
                                  Clock::time_point deadline) const {
    pb::Request request;
    request.mutable_start()->mutable_grants()->Assign(grants.begin(), grants.end());
    while (true) {
        const auto left = std::max((deadline - Clock::now()) / 1ms * 1ms, kRetryPause);
        // The agent gives up first, because it knows what it was waiting for.
        request.mutable_start()->set_timeout_ms(left * 9 / 10 / 1ms);
        const auto reply = call_agent(state_, request, left);
        if (reply) return {};
        if (!means_agent_away(reply.code()) && !agent_is_older_) return reply.error();
        if (Clock::now() + 2 * kRetryPause >= deadline)
            return explain(reply.error()).with_code(ETIMEDOUT);
        std::this_thread::sleep_for(kRetryPause);
    }
}

Error AgentLink::explain(const Error& error) const {
    if (!agent_is_older_) return error.with_fix("see the log of verbshare-agent on this node");
    return fail(ENOSYS, "the agent is older than plugin " VERBSHARE_VERSION)
        .with_fix("upgrade both together");
}

}  // namespace verbshare::plugin
