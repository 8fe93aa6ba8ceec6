#include "plugin/agent_link.h"

#include "base/host/log.h"

namespace verbshare::plugin {

AgentLink::AgentLink(EventLoop& loop, StateDir state, Clock::duration grace, Events events)
    : loop_(loop), state_(std::move(state)), grace_(grace), events_(std::move(events)) {
    registered_.mutable_plugin();
    start_grace();
}

void AgentLink::connect_now() {
    backoff_.reset();
    connect();
}

void AgentLink::set_registered(const std::vector<std::string>& resources) {
    registered_.mutable_plugin()->mutable_registered()->Assign(resources.begin(), resources.end());
    registered_sent_ = false;
    send_next();
}

void AgentLink::send_owners(pb::Request owners) {
    if (!connection_) return;
    owners_ = std::move(owners);
    send_next();
}

void AgentLink::connect() {
    if (connection_) return;
    auto connection =
        AgentConnection::connect(loop_, state_, [this](const auto& reply) { on_reply(reply); });
    if (!connection) return on_reply(connection.error());
    retry_.reset();
    connection_ = std::move(*connection);
    registered_sent_ = false;
    send_next();
}

void AgentLink::on_reply(const Result<pb::Reply>& reply) {
    awaiting_reply_ = false;
    if (!reply) {
        connection_.reset();
        owners_.reset();
        if (std::exchange(answered_, false)) {
            log::warn("agent away", {{"reason", reply.error().message.view()}});
            start_grace();
        }
        retry_ = loop_.after(backoff_.next(), [this] { connect(); });
        return;
    }
    if (reply->error() != 0) log::warn("agent refused an update", {{"reason", reply->message()}});
    if (!std::exchange(answered_, true)) {
        log::info("agent connected");
        grace_timer_.reset();
        if (std::exchange(long_gone_, false)) events_.health_changed();
        events_.connected();
    }
    send_next();
}

void AgentLink::send_next() {
    if (!connection_ || awaiting_reply_ || (registered_sent_ && !owners_)) return;
    awaiting_reply_ = true;
    if (std::exchange(registered_sent_, true)) {
        connection_->send(*std::exchange(owners_, std::nullopt));
    } else {
        connection_->send(registered_);
    }
}

void AgentLink::start_grace() {
    grace_timer_ = loop_.after(grace_, [this] {
        log::error("agent still away; every unit is Unhealthy until it is back",
                   {{"state_dir", state_.root.native()}});
        long_gone_ = true;
        events_.health_changed();
    });
}

}  // namespace verbshare::plugin
