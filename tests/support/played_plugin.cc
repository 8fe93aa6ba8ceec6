#include "tests/support/played_plugin.h"

#include <algorithm>

#include "tests/support/checks.h"

namespace verbshare::test {

Path write_grant(const StateDir& state, const pb::GrantRecord& record) {
    const std::string name = random_name();
    must(make_directory(state.grants(), 0700));
    must(make_directory(state.drafts() / name, 0755));
    must(replace_file(state.drafts() / name / kGrantRecordFile, encode_state(record), 0444));
    std::filesystem::rename(state.drafts() / name, state.grants() / name);
    return state.grants() / name;
}

void PlayedPlugin::restart() {
    tracker_ = std::make_unique<plugin::GrantTracker>(state_);
    must(tracker_->load(now_));
}

Path PlayedPlugin::allocate(pb::GrantRecord record) {
    const int64_t wall = std::chrono::system_clock::now().time_since_epoch().count();
    record.set_allocated_unix_nanos(std::max(tracker_->youngest_unix_nanos() + 1, wall));
    Path grant = write_grant(state_, record);
    pass(std::chrono::milliseconds(1));
    tracker_->add(grant.filename(), record, now_);
    for (const std::string& unit : record.units()) {
        resource_of_unit_[unit] = record.resource();
    }
    return grant;
}

plugin::Owner PlayedPlugin::owner_of(const Units& units) {
    plugin::Owner owner;
    for (const std::string& id : units) {
        const Unit unit = must(parse_unit(id));
        const std::string usual = "rdma/mlx5-" + std::string(kind_name(unit.kind));
        std::vector<Unit>& sorted = owner.units[resource_of_unit_.emplace(id, usual).first->second];
        sorted.insert(std::ranges::upper_bound(sorted, unit), unit);
    }
    return owner;
}

Result<std::vector<std::string>> PlayedPlugin::start(const Units& units, const Units& linked) {
    const auto [resource, own] = *owner_of(units).units.begin();
    Units all = units;
    all.insert(all.end(), linked.begin(), linked.end());
    const plugin::Owners owners{{owner_of(all)}, now_};
    return tracker_->start(resource, own, linked.empty() ? nullptr : &owners, now_);
}

pb::UseRequest PlayedPlugin::list(const std::map<std::string, Units>& containers) {
    plugin::Owners owners{.asked = now_};
    for (const auto& [name, units] : containers) {
        pb::Container& container = owners.containers.emplace_back(owner_of(units)).container;
        container.set_namespace_("shop");
        container.set_pod(name);
        container.set_name("main");
    }
    tracker_->note_owners(owners);
    return tracker_->uses();
}

}  // namespace verbshare::test
