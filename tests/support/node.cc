#include "tests/support/node.h"

#include "proto/unit.h"
#include "tests/support/checks.h"

namespace verbshare::test {

using namespace std::chrono_literals;

Node::Node(Environment environment, const std::string& config)
    : state_{directory_ / "state"}, environment_(std::move(environment)) {
    set_config(config);
    start_agent();
}

void Node::set_config(const std::string& config) {
    directory_.write("config.yaml", config);
}

void Node::start_agent() {
    agent_.reset();
    agent_ = std::make_unique<Process>(Command{program("verbshare-agent"), "--state-dir",
                                               state_.root, "--config", directory_ / "config.yaml"},
                                       environment_);
    if (!agent_->says("agent ready")) {
        throw std::runtime_error("the agent did not start:\n" + agent_->output());
    }
}

Result<pb::Reply> Node::call(const pb::Request& request) const {
    return call_agent(state_, request, 120s);
}

pb::Status Node::status() const {
    pb::Request request;
    request.mutable_status();
    return must(call(request)).status();
}

pb::Inventory Node::inventory() const {
    pb::Inventory inventory;
    must(read_state(state_.inventory(), inventory));
    return inventory;
}

bool Node::at_rest() const {
    const pb::Status now = status();
    return now.leases().empty() && std::ranges::all_of(now.devices(), [](const auto& device) {
               return device.stock_pages() == device.wanted_pages() &&
                      device.stock_vars() == device.wanted_vars();
           });
}

std::vector<std::string> Node::units(pb::UnitKind kind, uint32_t first, uint32_t count) const {
    const pb::Inventory offered = inventory();
    for (const pb::Resource& resource : offered.resources()) {
        if (resource.kind() != kind || resource.offers().empty()) continue;
        if (first + count > resource.offers(0).units()) break;
        std::vector<std::string> ids;
        for (uint32_t index = first; index < first + count; ++index) {
            ids.push_back(unit_id(resource.offers(0).address(), kind, index));
        }
        return ids;
    }
    throw std::runtime_error("too few units in:\n" + offered.DebugString());
}

Path Node::allocate(const std::vector<std::string>& units) {
    const Unit first = must(parse_unit(units.at(0)));
    const pb::Inventory offered = inventory();
    pb::GrantRecord record;
    for (const pb::Resource& resource : offered.resources()) {
        for (const pb::Offer& offer : resource.offers()) {
            if (resource.kind() != first.kind || offer.address() != first.address) continue;
            record.set_resource(resource.name());
            record.set_pool(resource.pool());
        }
    }
    record.mutable_units()->Assign(units.begin(), units.end());
    last_allocation_ = std::max<int64_t>(last_allocation_ + 1,
                                         std::chrono::system_clock::now().time_since_epoch() / 1ns);
    record.set_allocated_unix_nanos(last_allocation_);
    record.set_pod_files(offered.pod_files());

    const std::string name = random_name();
    must(make_directory(state_.drafts() / name, 0755));
    must(replace_file(state_.drafts() / name / kGrantRecordFile, encode_state(record), 0444));
    std::filesystem::rename(state_.drafts() / name, state_.grants() / name);
    return state_.grants() / name;
}

Result<> Node::start(const std::vector<std::string>& units, const std::vector<std::string>& linked,
                     uint32_t timeout_ms) const {
    pb::Request request;
    request.mutable_start()->mutable_units()->Assign(units.begin(), units.end());
    request.mutable_start()->mutable_linked_units()->Assign(linked.begin(), linked.end());
    request.mutable_start()->set_timeout_ms(timeout_ms);
    if (auto reply = call(request); !reply) return reply.error();
    return {};
}

Environment Node::container(const std::vector<Path>& grants) {
    const Path mounts = directory_ / random_name();
    must(make_directory(mounts, 0755));
    for (const Path& grant : grants) {
        pb::GrantRecord record;
        must(read_state(grant / kGrantRecordFile, record));
        std::filesystem::create_symlink(grant, mounts / short_resource_name(record.resource()));
    }
    Environment inside = environment_;
    inside["VERBSHARE_GRANTS"] = mounts;
    return inside;
}

Environment Node::new_container(uint32_t td_units, uint32_t var_units) {
    std::vector<Path> grants;
    std::array<std::vector<std::string>, 2> ids;
    for (const pb::UnitKind kind : {pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR}) {
        const uint32_t count = kind == pb::UNIT_KIND_TD ? td_units : var_units;
        if (count == 0) continue;
        ids[kind] = units(kind, next_unit_[kind], count);
        next_unit_[kind] += count;
        grants.push_back(allocate(ids[kind]));
    }
    if (ids[0].empty()) std::swap(ids[0], ids[1]);
    must(start(ids[0], ids[1]));
    return container(grants);
}

}  // namespace verbshare::test
