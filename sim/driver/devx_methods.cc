// DEVX: firmware commands that the program writes itself. The layouts are those of mlx5_ifc.h.

#include <rdma/mlx5_user_ioctl_verbs.h>

#include "sim/driver/call.h"
#include "sim/nic/capabilities.h"

namespace verbshare::sim {
namespace {

using model::Status;
using model::command::kHeaderSize;

enum CommandOpcode : uint16_t {
    kQueryHcaCap = 0x100,
    kQueryHcaVportContext = 0x762,
    kAllocPd = 0x800,
    kNopCommand = 0x80d,
    kAllocTransportDomain = 0x816,
    kQueryLag = 0x842,
};

// The kernel's EQ for its one completion vector.
constexpr uint32_t kCompletionEq = 4;

struct DevxObject : Object {
    static constexpr uint16_t kType = MLX5_IB_OBJECT_DEVX_OBJ;
    DevxObject() : Object(kType) {}

    std::multimap<uint16_t, EventSource> subscribers;  // by type of event
};

uint64_t opcode_of(View command) {
    return get(command, model::command::kOpcode);
}

// Runs a method, and reports the firmware's refusal as the kernel does.
template <void (*Run)(Call&), uint16_t Output>
void with_status(Call& call) {
    try {
        Run(call);
    } catch (const Refusal& refusal) {
        if (refusal.status == Status::kOk) throw;
        call.out(Output, refusal.status);
        throw Refusal{EREMOTEIO};
    }
}

// The objects that a command names. One that is missing, or another context's, is null.
class NamedObjects {
public:
    NamedObjects(const Context& context, Bytes& command) : context_(context), command_(command) {}

    void add(Kind kind, Field number) {
        const uint32_t per_object = kind == Kind::kUar ? context_.device.spec.uars_per_page() : 1;
        list.push_back(
            context_.device.firmware.find(kind, get(command_, number) / per_object, context_.uctx));
    }

    // The kernel lets a program give no address but an offset in a umem.
    void add_umems(const model::Placement& placement) {
        set(command_, placement.ring_on_umem, 1);
        set(command_, placement.record_on_umem, 1);
        add(Kind::kUmem, placement.ring_umem);
        add(Kind::kUmem, placement.record_umem);
    }

    std::vector<ResourcePtr> list;

private:
    const Context& context_;
    Bytes& command_;
};

ResourcePtr create_resource(Context& context, Bytes command) {
    using namespace model;
    Firmware& firmware = context.device.firmware;
    NamedObjects named(context, command);
    const auto create = [&](Kind kind) {
        if (command.size() < command::kSize) firmware.refuse_create(kind, Status::kBadParameter);
        return firmware.create(kind, context.uctx, std::move(named.list), command);
    };
    switch (opcode_of(command)) {
        case kAllocPd:
            return firmware.create(Kind::kPd, context.uctx);
        case kAllocTransportDomain:
            return firmware.create(Kind::kTransportDomain, context.uctx);
        case kCreateMkey: {
            require(command.size() >= command::kSize, EINVAL);
            const bool on_umem =
                get(command, mkey::kModeLow) < mkey::kIndirect || is_set(command, mkey::kModeHigh);
            set(command, mkey::kOnUmem, on_umem);
            named.add(Kind::kPd, mkey::kPd);
            if (on_umem) named.add(Kind::kUmem, mkey::kUmem);
            return create(Kind::kMkey);
        }
        case kCreateCq:
            if (get(command, cq::kEq) != kCompletionEq) named.list.emplace_back();
            named.add(Kind::kUar, cq::kPage);
            named.add_umems(cq::kPlacement);
            return create(Kind::kCq);
        case kCreateRmp:
            named.add(Kind::kPd, rmp::kPd);
            named.add_umems(rmp::kPlacement);
            return create(Kind::kRmp);
        case kCreateQp:
            named.add(Kind::kPd, qp::kPd);
            named.add(Kind::kUar, qp::kPage);
            named.add(Kind::kCq, qp::kSendCq);
            if (is_set(command, qp::kReceiveCq)) named.add(Kind::kCq, qp::kReceiveCq);
            if (get(command, qp::kReceives) == qp::kFromRmp) named.add(Kind::kRmp, qp::kRmp);
            named.add_umems(qp::kPlacement);
            return create(Kind::kQp);
        default:
            firmware.refuse("other", Status::kBadOpcode);
    }
}

void create_object(Call& call) {
    Bytes command = call.bytes(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
    const uint64_t opcode = opcode_of(command);
    require(call.context.uctx && opcode != kQueryHcaCap && opcode != kNopCommand &&
                find_action(opcode) == nullptr,
            EINVAL);
    auto object = std::make_shared<DevxObject>();
    object->resource = create_resource(call.context, std::move(command));
    object->resource->on_event = [&subscribers = object->subscribers](const model::Event& event) {
        const auto [first, last] = subscribers.equal_range(event.type);
        std::for_each(first, last, [&](auto& entry) { entry.second.post(event); });
    };
    std::array<uint8_t, kHeaderSize> response{};
    set(response, model::command::kNumber, object->resource->id);
    call.out(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, response);
    call.create(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, std::move(object));
}

// Modifying and querying have the same attributes, and also take the handles of verbs queues. The
// kernel checks that the command names the handle's own object.
void act_on_object(Call& call) {
    const auto object = call.context.find(call.handle(MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE));
    Bytes command = call.bytes(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN);
    const Action* action = find_action(opcode_of(command));
    const ResourcePtr& resource = object->resource;
    require(call.context.uctx && resource && resource->uid != 0 && action != nullptr &&
                action->queries == (call.method.id == MLX5_IB_METHOD_DEVX_OBJ_QUERY) &&
                action->kind == resource->kind &&
                get(command, model::command::kNumber) == resource->id,
            EINVAL);
    if (action->opcode == model::kModifyCq) set(command, model::cq::kPlacement.ring_on_umem, 1);
    Bytes response = call.device.firmware.execute(command);
    response.resize(call.length(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT));
    call.out_bytes(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT, response.data(), response.size());
}

// Any context may read the capabilities and the port.
void general_command(Call& call) {
    Device& device = call.device;
    const Bytes command = call.bytes(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN);
    const uint64_t opcode = opcode_of(command);
    Bytes response(call.length(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT));
    const auto data = std::span(response).subspan(kHeaderSize);
    if (opcode == kQueryHcaCap) {
        const uint32_t type = get(command, model::command::kModifier) >> 1;
        if (type == kVdpaEmulation && !device.spec.var_capabilities)
            device.firmware.refuse("QUERY_HCA_CAP", Status::kBadOpcode);
        device.firmware.count("QUERY_HCA_CAP");
        describe_capabilities(device.spec, type, data);
    } else if (opcode == kQueryHcaVportContext) {
        device.firmware.count("QUERY_HCA_VPORT_CONTEXT");
        const uint64_t port = std::max<uint64_t>(get(command, {0x4c, 4}), 1);  // port_num
        describe_port(device.spec, device.spec.has_port(port) && device.binding.ports_up[port - 1],
                      data);
    } else {
        require(call.context.uctx && (opcode == kNopCommand || opcode == kQueryLag), EINVAL);
        // Zeros say that no ports are aggregated.
        device.firmware.count(opcode == kQueryLag ? "QUERY_LAG" : "NOP");
    }
    call.out_bytes(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, response.data(), response.size());
}

void query_eq(Call& call) {
    require(call.in<uint32_t>(MLX5_IB_ATTR_DEVX_QUERY_EQN_USER_VEC) == 0, EINVAL);
    call.out(MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN, kCompletionEq);
}

void create_event_channel(Call& call) {
    constexpr uint64_t kOmitData = MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA;
    const auto given = call.in<uint64_t>(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_FLAGS);
    require((given & ~kOmitData) == 0, EINVAL);
    call.return_fd(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE,
                   call.context.add_queue(EventQueue::kDevx, given != kOmitData));
}

// Events of the whole device, and signalling an eventfd, are not simulated.
void subscribe(Call& call) {
    constexpr size_t kMaxTypes = 16;
    require(call.context.uctx != nullptr, EINVAL);
    require(call.has(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE) &&
                !call.has(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_NUM),
            EOPNOTSUPP);
    const auto object = call.object<DevxObject>(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE);
    const EventSource source{
        call.queue(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_HANDLE, EventQueue::kDevx),
        call.in<uint64_t>(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_COOKIE)};
    const size_t size = call.length(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST);
    require(!source.queue.expired() && size % sizeof(uint16_t) == 0 &&
                size <= kMaxTypes * sizeof(uint16_t),
            EINVAL);
    const auto types =
        call.in<std::array<uint16_t, kMaxTypes>>(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST);
    for (const uint16_t type : std::span(types).first(size / sizeof(uint16_t))) {
        object->subscribers.emplace(type, source);
    }
}

}  // namespace

Methods devx_methods() {
    const std::vector<AttributeSpec> action{
        handle(MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE),
        input(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN, kHeaderSize, kAnyLength),
        output(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT, kHeaderSize, kAnyLength)};
    constexpr auto kAct = with_status<act_on_object, MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT>;
    // clang-format off
    return {{
        {"devx-general", MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER,
         with_status<general_command, MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT>,
         {input(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN, kHeaderSize, kAnyLength),
          output(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, kHeaderSize, kAnyLength)}},
        {"devx-create", DevxObject::kType, MLX5_IB_METHOD_DEVX_OBJ_CREATE,
         with_status<create_object, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT>,
         {handle(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE),
          input(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN, kHeaderSize, kAnyLength),
          output(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, kHeaderSize, kAnyLength)}},
        {"devx-modify", DevxObject::kType, MLX5_IB_METHOD_DEVX_OBJ_MODIFY, kAct, action},
        {"devx-query", DevxObject::kType, MLX5_IB_METHOD_DEVX_OBJ_QUERY, kAct, action},
        {"devx-destroy", DevxObject::kType, MLX5_IB_METHOD_DEVX_OBJ_DESTROY, destroy_object,
         {handle(MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE)}},
        {"devx-query-eq", MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_QUERY_EQN, query_eq,
         {input(MLX5_IB_ATTR_DEVX_QUERY_EQN_USER_VEC, 4),
          output(MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN, 4)}},
        {"devx-channel", MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD,
         MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC, create_event_channel,
         {handle(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE),
          flags(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_FLAGS)}},
        {"devx-subscribe", MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT, subscribe,
         {event_fd(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_HANDLE),
          handle(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE).optional(),
          input(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST, 2, kAnyLength),
          input(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_COOKIE, 8).optional(),
          input(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_NUM, 4).optional()}},
    }, {}};
    // clang-format on
}

}  // namespace verbshare::sim
