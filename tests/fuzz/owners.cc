// The input is what a holder writes into the owners file, while a sweep reads it. Each 12 bytes are
// a part of the file, a number of steps for the sweep, a place in that part, and 8 bytes to put
// there.
#include "wire/owners.h"

#include <sys/stat.h>

#include <cstdarg>
#include <cstring>
#include <map>

#include "tests/fuzz/target.h"
#include "uverbs/object_codes.h"
#include "uverbs/sweeper.h"

namespace verbshare::test {
namespace {

using uverbs::Object;
using wire::Owners;

struct Write {
    uint8_t part;
    uint8_t steps;
    uint16_t place;
    std::array<std::byte, 8> bytes;
};

constexpr uint32_t kLeasesPd = 0;
constexpr uint32_t kLiveSlot = 1;

// The kernel's side: what is in the context.
std::map<uint32_t, Object> objects;
uint32_t commands;

int list_objects(ib_uverbs_ioctl_hdr& command) {
    const uint64_t id = uverbs::find_attribute(command, UVERBS_ATTR_INFO_OBJECT_ID)->data;
    auto* list = reinterpret_cast<uint32_t*>(
        uverbs::find_attribute(command, UVERBS_ATTR_INFO_HANDLES_LIST)->data);
    uint32_t total = 0;
    for (const auto& [handle, type] : objects) {
        if (uverbs::codes_of(type).id == id) list[total++] = handle;
    }
    uverbs::write_output(uverbs::find_attribute(command, UVERBS_ATTR_INFO_TOTAL_HANDLES),
                         std::as_bytes(std::span(&total, 1)));
    return 0;
}

// Returns an errno. A PD or CQ is in use for as long as a QP is left.
int answer(ib_uverbs_ioctl_hdr& command) {
    ++commands;
    if (command.object_id == UVERBS_OBJECT_DEVICE) {
        return command.method_id == UVERBS_METHOD_INFO_HANDLES ? list_objects(command) : EINVAL;
    }
    const uint64_t handle = command.attrs[0].data;
    require(handle != kLeasesPd && command.object_id != MLX5_IB_OBJECT_UAR &&
                command.object_id != MLX5_IB_OBJECT_VAR,
            "a sweep leaves what the agent made");
    const auto found = objects.find(handle);
    if (found == objects.end()) return ENOENT;
    if (uverbs::codes_of(found->second).id != command.object_id) return EINVAL;
    const auto is_qp = [](const auto& object) { return object.second == Object::kQp; };
    if ((found->second == Object::kPd || found->second == Object::kCq) &&
        std::ranges::any_of(objects, is_qp)) {
        return EBUSY;
    }
    objects.erase(found);
    return 0;
}

off_t offset_of(const Write& write) {
    constexpr std::array<size_t, 7> kParts{0,
                                           offsetof(Owners, generations),
                                           offsetof(Owners, memberships),
                                           offsetof(Owners, calls),
                                           offsetof(Owners, objects),
                                           offsetof(Owners, page_users) - 4 * 65536,
                                           offsetof(Owners, contexts)};
    return kParts[write.part % kParts.size()] + 4 * write.place;
}

off_t bytes_used(int file) {
    struct stat status {};
    fstat(file, &status);
    return status.st_blocks * 512;
}

void sweep_under(std::span<const uint8_t> input) {
    objects = {{kLeasesPd, Object::kPd}, {wire::kMaxRecordedHandles, Object::kMr}};
    for (uint32_t handle = 1; handle < 2 * uverbs::kObjectTypes; ++handle) {
        objects[handle] = static_cast<Object>(handle % uverbs::kObjectTypes);
    }
    const Fd file = std::move(*wire::create_owners());
    const Fd live = std::move(*wire::reopen_owners(file.get()));
    require(wire::lock_slot(live.get(), kLiveSlot), "a slot can be locked");
    uverbs::Sweeper sweeper(-1, file.get(), kLeasesPd);
    off_t filled_by_sweep = 0;
    const auto step = [&] {
        commands = 0;
        const auto next = sweeper.step();
        require(commands <= 1 + wire::kMaxMemberships, "a step is short");
        return next;
    };

    for (Write write{}; input.size() >= sizeof write; input = input.subspan(sizeof write)) {
        memcpy(&write, input.data(), sizeof write);
        const off_t before = bytes_used(file.get());
        require(pwrite(file.get(), &write.bytes, 8, offset_of(write)) == 8, "a holder can write");
        filled_by_sweep -= bytes_used(file.get()) - before;
        for (int count = 0; count < write.steps % 8; ++count) {
            step();
        }
    }
    // It ends, or waits for a call that the live slot is said to have in flight. Either way it lets
    // go of its turn.
    for (int steps = 0; step() == uverbs::Sweeper::Next::kNow ||
                        wire::is_slot_locked(file.get(), wire::kSweepersSlot);) {
        require(++steps < 200'000, "a sweep ends");
    }
    filled_by_sweep += bytes_used(file.get());
    require(filled_by_sweep <= 24 * getpagesize(), "a sweep fills few holes at its own expense");
}

}  // namespace
}  // namespace verbshare::test

extern "C" int ioctl(int /*fd*/, unsigned long request, ...) noexcept {
    va_list rest;
    va_start(rest, request);
    errno = verbshare::test::answer(*va_arg(rest, ib_uverbs_ioctl_hdr*));
    va_end(rest);
    return errno == 0 ? 0 : -1;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    verbshare::test::sweep_under({data, size});
    return 0;
}
