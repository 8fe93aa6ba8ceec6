#include "agent/grants/grant.h"

#include <algorithm>
#include <map>

#include "agent/state/set_aside.h"
#include "proto/container_path.h"
#include "proto/state_dir.h"

namespace verbshare {
namespace {

template <typename T>
std::vector<T> sorted_unique(std::vector<T> items) {
    std::sort(items.begin(), items.end());
    items.erase(std::unique(items.begin(), items.end()), items.end());
    return items;
}

// Gives each of the bundles' devices all of them, with their parts.
Result<std::vector<Share>> spread_bundles(const UnitSet& bundles, const pb::Bundle& content) {
    constexpr uint64_t kMaxKeys = 1 << 24;
    const uint64_t parts = uint64_t{content.td_units()} + content.var_units();
    if (std::max(content.td_units(), content.var_units()) > kMaxUnitsPerDevice ||
        bundles.size() * parts > uint64_t{2} * kMaxUnitsPerDevice ||
        bundles.size() * (parts + 1) * content.devices_size() > kMaxKeys) {
        return fail(EINVAL, "its bundles are too large");
    }
    UnitSet units;
    for (const auto& [kind, count] : {std::pair{pb::UNIT_KIND_TD, content.td_units()},
                                      {pb::UNIT_KIND_VAR, content.var_units()}}) {
        for (const UnitKey bundle : bundles) {
            for (uint32_t part = 0; part < count; ++part) {
                units.push_back(part_key(index_of(bundle), kind, part));
            }
        }
    }
    units.insert(units.end(), bundles.begin(), bundles.end());
    std::vector<Share> shares;
    for (const pb::Bundle::Device& device : content.devices()) {
        if (!is_address(device.address()) ||
            (!shares.empty() && device.address() <= shares.back().address)) {
            return fail(EINVAL, "its bundle's devices are not addresses in order");
        }
        shares.push_back({device.address(), units});
    }
    return shares;
}

}  // namespace

uint32_t count_of(const UnitSet& units, pb::UnitKind kind) {
    return std::ranges::upper_bound(units, kind, {}, kind_of) -
           std::ranges::lower_bound(units, kind, {}, kind_of);
}

bool overlap(const UnitSet& a, const UnitSet& b) {
    if (a.empty() || b.empty() || a.back() < b.front() || b.back() < a.front()) return false;
    return std::ranges::any_of(a, [&](UnitKey key) { return std::ranges::binary_search(b, key); });
}

UnitSet as_set(std::vector<UnitKey> keys) {
    return sorted_unique(std::move(keys));
}

Result<std::vector<Share>> parse_shares(const pb::GrantRecord& record) {
    std::map<std::string, UnitSet> by_address;
    for (const std::string& id : record.units()) {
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
    if (!by_address.contains("")) return shares;
    if (shares.size() > 1) return fail(EINVAL, "it has both bundles and other units");
    return spread_bundles(shares.front().units, record.bundle());
}

const Share* Grant::share_on(std::string_view address) const {
    const auto found = std::ranges::find(shares, address, &Share::address);
    return found != shares.end() ? &*found : nullptr;
}

Result<Fd> open_record(const Path& directory) {
    auto fd = open_file((directory / kGrantRecordFile).c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
    const bool malformed =
        fd.code() == ENOENT || fd.code() == ENOTDIR || fd.code() == ELOOP || fd.code() == ENXIO;
    if (malformed) return fd.error().with_code(EBADMSG);
    return fd;
}

Result<GrantPtr> load_grant(const Path& directory, std::string run) {
    const Path path = directory / kGrantRecordFile;
    auto fd = open_record(directory);
    if (!fd) return fd.error();
    pb::GrantRecord record;
    auto bytes = read_to_end(fd->get(), kMaxStateFileSize);
    if (!bytes && !is_damage(bytes.code())) return bytes.error().within(path);
    auto decoded = bytes ? decode_state(*bytes, record) : bytes.error();
    auto shares = decoded ? parse_shares(record) : decoded.error();
    if (!shares) return shares.error().within(path).with_code(EBADMSG);
    if (shares->empty() || record.allocated_unix_nanos() < 0) {
        return fail(EBADMSG, path, ": it has no units or no time");
    }
    if (shares->size() > kMaxDevicesPerGrant) {
        return fail(EBADMSG, path, ": it names over ", kMaxDevicesPerGrant, " devices");
    }
    const auto grant = std::make_shared<Grant>();
    grant->name = run.empty() ? directory.filename().native() : "run-" + run;
    grant->directory = directory;
    grant->run = std::move(run);
    grant->resource = record.resource();
    grant->pool = record.pool();
    grant->pod_files = record.pod_files();
    grant->shares = std::move(*shares);
    grant->preload = record.preload();
    grant->allocated_unix_seconds = record.allocated_unix_nanos() / std::nano::den;
    grant->claimed = record.has_claim();
    if (record.has_owner()) {
        grant->owner = record.owner();
        grant->in_use = true;
    }
    grant->records.set({std::make_shared<Fd>(std::move(*fd))});
    return grant;
}

LeaseRequest request_on(std::string_view address, const Grants& grants) {
    LeaseRequest request;
    for (const GrantPtr& grant : grants) {
        if (const Share* share = grant->share_on(address)) {
            request.grants.push_back(grant);
            request.units.insert(request.units.end(), share->units.begin(), share->units.end());
        }
    }
    return {sorted_unique(std::move(request.grants)), as_set(std::move(request.units))};
}

std::vector<std::string> addresses_of(const Grants& grants) {
    std::vector<std::string> addresses;
    for (const GrantPtr& grant : grants) {
        for (const Share& share : grant->shares) {
            addresses.push_back(share.address);
        }
    }
    return sorted_unique(std::move(addresses));
}

const pb::Container* owner_of(const Grants& grants) {
    for (const GrantPtr& grant : grants) {
        if (grant->owner) return &*grant->owner;
    }
    return nullptr;
}

std::string owner_name(const Grants& grants) {
    const pb::Container* owner = owner_of(grants);
    return owner != nullptr ? container_path(owner->namespace_(), owner->pod(), owner->name()) : "";
}

uint32_t connections_of(const Grants& grants) {
    uint32_t count = 0;
    for (const GrantPtr& grant : grants) {
        count += grant->connections;
    }
    return count;
}

std::string short_name(const Grant& grant) {
    return grant.name.substr(0, grant.run.empty() ? 8 : 12);
}

}  // namespace verbshare
