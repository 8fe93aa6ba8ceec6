#include "agent/grants/grant.h"

#include <algorithm>
#include <map>

#include "proto/state_dir.h"

namespace verbshare {
namespace {

template <typename T>
std::vector<T> sorted_unique(std::vector<T> items) {
    std::sort(items.begin(), items.end());
    items.erase(std::unique(items.begin(), items.end()), items.end());
    return items;
}

}  // namespace

uint32_t count_of(const UnitSet& units, pb::UnitKind kind) {
    const auto first_var = std::ranges::lower_bound(units, unit_key(pb::UNIT_KIND_VAR, 0));
    return kind == pb::UNIT_KIND_VAR ? units.end() - first_var : first_var - units.begin();
}

bool overlap(const UnitSet& a, const UnitSet& b) {
    if (a.empty() || b.empty() || a.back() < b.front() || b.back() < a.front()) return false;
    return std::ranges::any_of(a, [&](UnitKey key) { return std::ranges::binary_search(b, key); });
}

UnitSet as_set(std::vector<UnitKey> keys) {
    return sorted_unique(std::move(keys));
}

Result<std::vector<Share>> parse_shares(
    const google::protobuf::RepeatedPtrField<std::string>& ids) {
    std::map<std::string, UnitSet> by_address;
    for (const std::string& id : ids) {
        auto unit = parse_unit(id);
        if (!unit) return unit.error();
        by_address[unit->address].push_back(unit_key(unit->kind, unit->index));
    }
    std::vector<Share> shares;
    for (auto& [address, units] : by_address) {
        std::sort(units.begin(), units.end());
        if (const auto repeat = std::ranges::adjacent_find(units); repeat != units.end()) {
            return fail(EINVAL, "device ID ", unit_id(address, kind_of(*repeat), index_of(*repeat)),
                        " is repeated")
                .with_fix("name each once");
        }
        shares.push_back({address, std::move(units)});
    }
    return shares;
}

const Share* Grant::share_on(std::string_view address) const {
    const auto found = std::ranges::find(shares, address, &Share::address);
    return found != shares.end() ? &*found : nullptr;
}

Result<GrantPtr> load_grant(const Path& directory, std::string name, std::string run) {
    const Path path = directory / kGrantRecordFile;
    // Without O_NONBLOCK, a pod's file lease on its record would stall the agent.
    auto fd = open_file(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
    if (!fd) {
        const bool malformed =
            fd.code() == ENOENT || fd.code() == ENOTDIR || fd.code() == ELOOP || fd.code() == ENXIO;
        return Error{malformed ? EBADMSG : fd.code(), fd.error().message};
    }
    pb::GrantRecord record;
    auto bytes = read_to_end(fd->get(), kMaxStateFileSize);
    auto decoded = bytes ? decode_state(*bytes, record) : bytes.error();
    auto shares = decoded ? parse_shares(record.units()) : decoded.error();
    if (!shares) return fail(EBADMSG, path, ": ", shares.error().message);
    if (shares->empty() || record.allocated_unix_nanos() < 0) {
        return fail(EBADMSG, path, ": it has no units or no time");
    }
    if (shares->size() > kMaxDevicesPerGrant) {
        return fail(EBADMSG, path, ": it names over ", kMaxDevicesPerGrant, " devices");
    }
    return std::make_shared<const Grant>(Grant{.name = std::move(name),
                                               .directory = directory,
                                               .run = std::move(run),
                                               .resource = record.resource(),
                                               .pool = record.pool(),
                                               .pod_files = record.pod_files(),
                                               .allocated_nanos = record.allocated_unix_nanos(),
                                               .shares = std::move(*shares),
                                               .record = std::move(*fd)});
}

Claim claim_on(std::string_view address, const std::vector<GrantPtr>& grants) {
    Claim claim;
    for (const GrantPtr& grant : grants) {
        if (const Share* share = grant->share_on(address)) {
            claim.grants.push_back(grant);
            claim.units.insert(claim.units.end(), share->units.begin(), share->units.end());
        }
    }
    return {sorted_unique(std::move(claim.grants)), as_set(std::move(claim.units))};
}

std::vector<std::string> addresses_of(const std::vector<GrantPtr>& grants) {
    std::vector<std::string> addresses;
    for (const GrantPtr& grant : grants) {
        for (const Share& share : grant->shares) {
            addresses.push_back(share.address);
        }
    }
    return sorted_unique(std::move(addresses));
}

}  // namespace verbshare
