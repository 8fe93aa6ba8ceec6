#pragma once

#include <sys/types.h>

#include "base/fd.h"
#include "base/result.h"
#include "uverbs/objects.h"
#include "wire/owners.h"
#include "wire/protocol.h"
#include "wire/table.h"

namespace verbshare::lease {

// The part of a lease that is on one device.
struct HeldDevice {
    static Result<HeldDevice> adopt(Fd uverbs, Fd table_file, Fd owners_file = {});

    const wire::TableHeader& header() const { return table.header(); }
    // "mlx5_0 (0000:3b:00.0)", for messages.
    Text<131> label() const;

    // The page of a unit, which the agent may have replaced since it made the table.
    wire::Page page(uint32_t index) const;
    // Whether that page can be lent as this type with no help from the agent.
    bool page_is(uint32_t index, uverbs::PageType type) const;
    // Otherwise it has no pages, or only non-cached ones.
    bool has_blueflame() const;

    // EIO after a reset, and ESTALE if a holder destroyed the PD. It sends no firmware command.
    Result<> check() const;
    bool was_reset() const { return check().code() == EIO; }
    // Whether `fd` is this very context, however it was duplicated or passed.
    bool is_context(int fd) const;
    // For a call on this device that failed with `code`. A reset is named as the cause.
    Error failure(const char* call, int code) const;

    Fd uverbs;  // never given to libibverbs, which closes what it gets
    Fd table_file;
    wire::Table table;
    dev_t number;
    // Both are empty if the agent was of 0.1.0.
    Fd owners_file;
    wire::OwnersMap owners;
    // For messages: another device of the lease that has TD units, and one that has VARs. Or empty.
    Text<63> other_with_tds{""};
    Text<63> other_with_vars{""};
};

class HeldDevices {
public:
    uint32_t size() const { return size_; }
    const HeldDevice& operator[](uint32_t index) const { return *devices_[index]; }
    void add(HeldDevice device);
    // An error if it has both TD units and VARs, and no device has both.
    Result<> check_not_split() const;

private:
    std::array<std::optional<HeldDevice>, wire::kMaxDevices> devices_;
    uint32_t size_ = 0;
};

// For a lease whose TD units are on one device and whose VARs are on another.
inline constexpr const char* kSplitFix =
    "recreate the pod; a pool with placement: perDevice never splits a lease";

// For a lease whose table has no BlueFlame pages.
Error no_blueflame(const HeldDevice& device);

}  // namespace verbshare::lease
