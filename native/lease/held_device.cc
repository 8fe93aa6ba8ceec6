#include "native/lease/held_device.h"

#include <sys/stat.h>

namespace verbshare::lease {
namespace {

void note_other(HeldDevice& device, const wire::TableHeader& other) {
    if (other.td_units > 0) device.other_with_tds = Text<63>(other.name.data());
    if (other.var_count > 0) device.other_with_vars = Text<63>(other.name.data());
}

}  // namespace

Result<HeldDevice> HeldDevice::adopt(Fd uverbs, Fd table_file, Fd owners_file) {
    auto table = wire::Table::read(table_file.get());
    if (!table) return table.error();
    struct stat status {};
    if (fstat(uverbs.get(), &status) != 0 || !S_ISCHR(status.st_mode)) {
        return fail(EPROTO, "the agent's fd for ", table->header().name.data(), " is not a device")
            .with_fix("a simulated NIC needs the simulator's LD_PRELOAD");
    }
    HeldDevice device{std::move(uverbs), std::move(table_file), std::move(*table), status.st_rdev};
    if (!owners_file) return device;
    if (auto sound = wire::check_owners(owners_file.get()); !sound) return sound.error();
    auto owners = wire::map_owners(owners_file.get());
    // EAGAIN is the memlock limit, after mlockall.
    if (!owners) return owners.error().with_code(ENOMEM);
    device.owners_file = std::move(owners_file);
    device.owners = std::move(*owners);
    return device;
}

Text<131> HeldDevice::label() const {
    return Text<131>(header().name.data(), " (", header().address.data(), ')');
}

wire::Page HeldDevice::page(uint32_t index) const {
    const wire::Page& in_table = table.pages()[index];
    return owners ? owners->page_changes[index].current(in_table) : in_table;
}

bool HeldDevice::page_is(uint32_t index, uverbs::PageType type) const {
    const bool non_cached = type == uverbs::PageType::kNonCached;
    return wire::PageChange::is_settled_as(owners ? owners->page_changes[index].flags.load() : 0,
                                           non_cached);
}

bool HeldDevice::has_blueflame() const {
    if (table.pages().empty()) return false;
    return !owners || (owners->page_changes[0].flags & wire::PageChange::kNoBlueFlame) == 0;
}

Result<> HeldDevice::check() const {
    const auto pd_number = uverbs::query_pd(uverbs.get(), header().pd_handle);
    if (pd_number && *pd_number == header().pd_number) return {};
    if (pd_number.code() == EIO) {
        return fail(EIO, label(), " was reset or removed, which ends its contexts")
            .with_fix(
                "close the lease in every process and open it again, or restart the container");
    }
    if (pd_number || pd_number.code() == ENOENT || pd_number.code() == EINVAL) {
        return fail(ESTALE, "a process of this container destroyed the lease's PD on ", label())
            .with_fix("restart the container");
    }
    return pd_number.error().within(label());
}

// A PD's number is unique on its device. Our own context is checked last, because after a reset
// the device gives the same numbers out again. kcmp would be simpler, but runtimes forbid it.
bool HeldDevice::is_context(int fd) const {
    struct stat status {};
    if (fstat(fd, &status) != 0 || !S_ISCHR(status.st_mode) || status.st_rdev != number) {
        return false;
    }
    const auto pd_number = uverbs::query_pd(fd, header().pd_handle);
    return pd_number && *pd_number == header().pd_number && check();
}

Error HeldDevice::failure(const char* call, int code) const {
    if (const auto alive = check(); alive.code() == EIO) return alive.error().within(call);
    return fail(code > 0 ? code : EPROTO, call, " on ", label(), ": ", describe_errno(code));
}

void HeldDevices::add(HeldDevice device) {
    for (uint32_t index = 0; index < size_; ++index) {
        note_other(device, devices_[index]->header());
        note_other(*devices_[index], device.header());
    }
    devices_[size_++].emplace(std::move(device));
}

Result<> HeldDevices::check_not_split() const {
    const HeldDevice* with_vars = nullptr;
    for (uint32_t index = 0; index < size_; ++index) {
        if (devices_[index]->header().var_count == 0) continue;
        if (devices_[index]->header().td_units > 0) return {};
        with_vars = &*devices_[index];
    }
    if (with_vars == nullptr || with_vars->other_with_tds.view().empty()) return {};
    return fail(EXDEV, "the lease is split, with TD units on ", with_vars->other_with_tds,
                " and VARs on ", with_vars->header().name.data())
        .with_fix("use each on its own device, or ", kSplitFix);
}

Error no_blueflame(const HeldDevice& device) {
    return fail(EOPNOTSUPP, device.label(), " has no BlueFlame, so it has no thread domains")
        .with_fix("make QPs on the lease's PD");
}

}  // namespace verbshare::lease
