// DEVX: firmware commands that the program writes itself. The layouts are those of mlx5_ifc.h.

#include "sim/driver/call.h"
#include "sim/nic/capabilities.h"

namespace verbshare::sim {
namespace {

enum CommandOpcode : uint16_t {
    kQueryHcaCap = 0x100,
    kCreateMkey = 0x200,
    kQueryMkey = 0x201,
    kAllocPd = 0x800,
    kNopCommand = 0x80d,
    kAllocTransportDomain = 0x816,
};

// The firmware's refusal, which the kernel reports as EREMOTEIO.
enum class Status : uint8_t { kBadOpcode = 2, kBadParameter = 3, kBadResource = 5, kNoneLeft = 8 };

constexpr uint16_t kHeaderSize = 16;
constexpr Field kOpcode{0, 16};
constexpr Field kModifier{0x30, 16};
constexpr Field kObjectId{0x48, 24};

// In create_mkey_in, whose mkey context starts at bit 0x80.
constexpr size_t kCreateMkeySize = 0x110;
constexpr size_t kMkeyContextSize = 64;
constexpr Field kFree{0x81, 1};
constexpr Field kAccessModeHigh{0x83, 3};
constexpr Field kAtomicRight{0x91, 1};
constexpr Field kAccessModeLow{0x96, 2};
constexpr Field kQpNumber{0xa0, 24};
constexpr Field kKeyVariant{0xb8, 8};
constexpr Field kLength64{0xe0, 1};
constexpr Field kPdNumber{0xe8, 24};
constexpr Field kStart{0x100, 64};
constexpr Field kLength{0x140, 64};
constexpr Field kUmemId{0x320, 32};
constexpr Field kUmemOffset{0x340, 64};
constexpr std::array<std::pair<Field, Access>, 4> kRights{{{{0x92, 1}, kRemoteWrite},
                                                           {{0x93, 1}, kRemoteRead},
                                                           {{0x94, 1}, kLocalWrite},
                                                           {{0x95, 1}, kLocalRead}}};

struct DevxObject : Object {
    static constexpr uint16_t kType = MLX5_IB_OBJECT_DEVX_OBJ;
    explicit DevxObject(Device& device) : Object(kType), device(device) {}
    ~DevxObject() override {
        if (!mkey_context.empty()) device.regions.erase(resource->id);
    }

    Device& device;
    Bytes mkey_context;  // empty unless it is an mkey
};

[[noreturn]] void refuse(Call& call, uint16_t output, Status status) {
    call.out(output, status);
    throw Refusal{EREMOTEIO};
}

ResourcePtr create_resource(Call& call, Kind kind, std::vector<ResourcePtr> uses = {}) {
    try {
        return call.device.firmware.create(kind, call.context.uctx, std::move(uses));
    } catch (const Refusal&) {
        refuse(call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, Status::kNoneLeft);
    }
}

// The rules that the firmware of tests/mlx5-vm assumes a card to have.
bool is_sound(const Bytes& command, const Umem& umem, const Region& region) {
    constexpr uint64_t kPageListMode = 1;
    constexpr uint64_t kAnyQp = 0xffffff;
    const uint64_t first = umem.memory->address();
    const uint64_t room =
        (first + umem.memory->length() + kAdapterPage - 1) / kAdapterPage * kAdapterPage - first;
    const bool writes =
        (region.access & (kLocalWrite | kRemoteWrite)) != 0 || get(command, kAtomicRight) != 0;
    return get(command, kAccessModeLow) == kPageListMode && get(command, kAccessModeHigh) == 0 &&
           get(command, kQpNumber) == kAnyQp && get(command, kLength64) == 0 &&
           region.length != 0 && region.offset < room && region.length <= room - region.offset &&
           region.start % kAdapterPage == (first + region.offset) % kAdapterPage &&
           (!writes || umem.writable);
}

void create_mkey(Call& call, const Bytes& command, DevxObject& object) {
    Device& device = call.device;
    const auto refuse_mkey = [&](Status status) {
        device.firmware.count_refused("CREATE_MKEY");
        refuse(call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, status);
    };
    require(command.size() >= kCreateMkeySize, EINVAL);
    ResourcePtr pd = device.firmware.find(Kind::kPd, get(command, kPdNumber), call.context.uctx);
    ResourcePtr umem = device.firmware.find(Kind::kUmem, get(command, kUmemId), call.context.uctx);
    if (!pd || !umem) refuse_mkey(Status::kBadResource);

    Region region{.pd = pd->id,
                  .start = get(command, kStart),
                  .length = get(command, kLength),
                  .memory = device.umems.at(umem->id).memory,
                  .offset = get(command, kUmemOffset)};
    for (const auto& [field, right] : kRights) {
        if (get(command, field) != 0) region.access |= right;
    }
    if (!is_sound(command, device.umems.at(umem->id), region)) refuse_mkey(Status::kBadParameter);
    if (get(command, kFree) != 0) region.access = 0;

    object.resource = create_resource(call, Kind::kMkey, {pd, umem});
    object.mkey_context.assign(&command[kHeaderSize], &command[kHeaderSize + kMkeyContextSize]);
    region.key = object.resource->id << 8 | get(command, kKeyVariant);
    device.regions[object.resource->id] = std::move(region);
}

void create_object(Call& call) {
    constexpr uint16_t kOut = MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT;
    const Bytes command = call.bytes(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
    const uint64_t opcode = get(command, kOpcode);
    require(call.context.uctx && opcode != kQueryHcaCap && opcode != kNopCommand &&
                opcode != kQueryMkey,
            EINVAL);
    auto object = std::make_shared<DevxObject>(call.device);
    if (opcode == kCreateMkey) {
        create_mkey(call, command, *object);
    } else if (opcode == kAllocPd || opcode == kAllocTransportDomain) {
        object->resource =
            create_resource(call, opcode == kAllocPd ? Kind::kPd : Kind::kTransportDomain);
    } else {
        call.device.firmware.count_refused("other");
        refuse(call, kOut, Status::kBadOpcode);
    }
    std::array<uint8_t, kHeaderSize> response{};
    set(response, kObjectId, object->resource->id);
    call.out(kOut, response);
    call.create(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, std::move(object));
}

// The kernel checks that the command names the handle's own object.
void query_object(Call& call) {
    const auto object = call.object<DevxObject>(MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE);
    const Bytes command = call.bytes(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN);
    require(get(command, kOpcode) == kQueryMkey && !object->mkey_context.empty() &&
                get(command, kObjectId) == object->resource->id,
            EINVAL);
    call.device.firmware.count("QUERY_MKEY");
    std::array<uint8_t, kHeaderSize + kMkeyContextSize> response{};
    std::ranges::copy(object->mkey_context, &response[kHeaderSize]);
    call.out(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT, response);
}

// Any context may read the capabilities.
void general_command(Call& call) {
    const Bytes command = call.bytes(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN);
    Bytes response(call.length(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT));
    if (get(command, kOpcode) == kQueryHcaCap) {
        call.device.firmware.count("QUERY_HCA_CAP");
        describe_capabilities(call.device.spec, get(command, kModifier) >> 1,
                              std::span(response).subspan(kHeaderSize));
    } else {
        require(call.context.uctx && get(command, kOpcode) == kNopCommand, EINVAL);
        call.device.firmware.count("NOP");
    }
    call.out_bytes(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, response.data(), response.size());
}

}  // namespace

Methods devx_methods() {
    // clang-format off
    return {{
        {"devx-general", MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER, general_command,
         {input(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN, kHeaderSize, kAnyLength),
          output(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, kHeaderSize, kAnyLength)}},
        {"devx-create", DevxObject::kType, MLX5_IB_METHOD_DEVX_OBJ_CREATE, create_object,
         {handle(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE),
          input(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN, kHeaderSize, kAnyLength),
          output(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, kHeaderSize, kAnyLength)}},
        {"devx-query", DevxObject::kType, MLX5_IB_METHOD_DEVX_OBJ_QUERY, query_object,
         {handle(MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE),
          input(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN, kHeaderSize, kAnyLength),
          output(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT, kHeaderSize, kAnyLength)}},
        {"devx-destroy", DevxObject::kType, MLX5_IB_METHOD_DEVX_OBJ_DESTROY, destroy_object,
         {handle(MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE)}},
    }, {}};
    // clang-format on
}

}  // namespace verbshare::sim
