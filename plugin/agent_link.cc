#include "plugin/agent_link.h"

#include "base/host/log.h"
#include "proto/problem.h"

namespace verbshare::plugin {

AgentLink::AgentLink(EventLoop& loop, StateDir state, Clock::duration grace, Events events)
    : loop_(loop), state_(std::move(state)), grace_(grace), events_(std::move(events)) {
    start_grace();
}

void AgentLink::connect_now() {
    backoff_.reset();
    if (!updates_) connect();
}

void AgentLink::tell_registered(const std::vector<std::string>& resources) {
    pb::Request request;
    request.mutable_plugin()->mutable_registered()->Assign(resources.begin(), resources.end());
    tell(std::move(request));
}

void AgentLink::tell_uses(pb::UseRequest uses) {
    pb::Request request;
    *request.mutable_use() = std::move(uses);
    tell(std::move(request));
}

void AgentLink::tell_owners(const Owners& owners) {
    if (sends_inventory_) return;
    pb::Request request;
    const auto asked = std::chrono::system_clock::now() - (Clock::now() - owners.asked);
    request.mutable_owners()->set_listed_unix_nanos(asked.time_since_epoch().count());
    for (const Owner& owner : owners.containers) {
        pb::OwnersRequest::Owner& entry = *request.mutable_owners()->add_owners();
        *entry.mutable_container() = owner.container;
        for (const auto& [resource, units] : owner.units) {
            for (const Unit& unit : units) {
                entry.add_units(unit_id(unit));
            }
        }
    }
    tell(std::move(request));
}

void AgentLink::tell(pb::Request request) {
    if (!updates_) return;
    const auto kind = request.call_case();
    unsent_[kind] = std::move(request);
    send_next();
}

void AgentLink::connect() {
    retry_.reset();
    updates_.emplace(loop_, state_, [this](const auto& reply) { on_update_reply(reply); });
    // Any agent answers this at once, and the answer leads to all else.
    tell_registered({});
}

void AgentLink::on_update_reply(const Result<pb::Reply>& reply) {
    if (!reply) return lose(reply.error());
    awaiting_reply_ = false;
    if (reply->error() != 0 && reply->error() != ENOSYS)
        log::warn("agent refused an update", {{"reason", error_of(*reply).message.view()}});
    if (!std::exchange(answered_, true)) {
        log::info("agent connected");
        grace_timer_.reset();
        set_trouble({});
        inventories_.emplace(loop_, state_, [this](const auto& next) { on_inventory(next); });
        ask_inventory();
        events_.connected();
    }
    send_next();
}

void AgentLink::on_inventory(const Result<pb::Reply>& reply) {
    if (!reply) return lose(reply.error());
    if (reply->error() == ENOSYS) return;
    if (reply->error() != 0) return lose(error_of(*reply));
    sends_inventory_ = true;
    ask_inventory();
    events_.inventory(reply->inventory());
}

void AgentLink::ask_inventory() {
    pb::Request request;
    request.mutable_inventory()->set_wait(true);
    inventories_->send(request);
}

void AgentLink::send_next() {
    if (awaiting_reply_ || unsent_.empty()) return;
    awaiting_reply_ = true;
    updates_->send(unsent_.extract(unsent_.begin()).mapped());
}

void AgentLink::lose(const Error& cause) {
    updates_.reset();
    inventories_.reset();
    unsent_.clear();
    awaiting_reply_ = sends_inventory_ = false;
    if (std::exchange(answered_, false)) {
        log::warn("agent away", {{"reason", cause.message.view()}});
        start_grace();
    }
    retry_ = loop_.after(backoff_.next(), [this] { connect(); });
}

void AgentLink::start_grace() {
    grace_timer_ = loop_.after(grace_, [this] {
        set_trouble(fail(ETIMEDOUT, "no agent runs on ", state_.root)
                        .with_fix("see the log of verbshare-agent on this node"));
    });
}

void AgentLink::set_trouble(const Result<>& trouble) {
    trouble_ = trouble;
    events_.trouble_changed();
}

}  // namespace verbshare::plugin
