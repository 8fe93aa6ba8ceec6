#include "sim/nic/firmware.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "sim/nic/refusal.h"

namespace verbshare::sim {
namespace {

struct KindInfo {
    const char* name;
    const char* create;
    const char* destroy;
    uint32_t kernels_own;
    std::optional<model::Opcode> in_data_path;  // what destroys it there
};

// In the order of Kind.
constexpr std::array<KindInfo, 11> kKinds{{
    {"uctx", "CREATE_UCTX", "DESTROY_UCTX", 1},
    {"uar", "ALLOC_UAR", "DEALLOC_UAR", 2},
    {"pd", "ALLOC_PD", "DEALLOC_PD", 3},
    {"transport_domain", "ALLOC_TRANSPORT_DOMAIN", "DEALLOC_TRANSPORT_DOMAIN", 0},
    {"umem", "CREATE_UMEM", "DESTROY_UMEM", 0, model::kDestroyUmem},
    {"mkey", "CREATE_MKEY", "DESTROY_MKEY", 3, model::kDestroyMkey},
    {"eq", "CREATE_EQ", "DESTROY_EQ", 4},
    {"cq", "CREATE_CQ", "DESTROY_CQ", 3, model::kDestroyCq},
    {"qp", "CREATE_QP", "DESTROY_QP", 2, model::kDestroyQp},
    {"rmp", "CREATE_RMP", "DESTROY_RMP", 1, model::kDestroyRmp},
    {"sq", "CREATE_SQ", "DESTROY_SQ", 0},
}};

constexpr std::array<Action, 16> kActions{{
    {model::kQueryMkey, "QUERY_MKEY", Kind::kMkey, true},
    {model::kQueryCq, "QUERY_CQ", Kind::kCq, true},
    {model::kQueryRmp, "QUERY_RMP", Kind::kRmp, true},
    {model::kQueryQp, "QUERY_QP", Kind::kQp, true},
    {model::kModifyCq, "MODIFY_CQ", Kind::kCq},
    {model::kModifyRmp, "MODIFY_RMP", Kind::kRmp},
    {model::kResetToInit, "RST2INIT_QP", Kind::kQp},
    {model::kInitToInit, "INIT2INIT_QP", Kind::kQp},
    {model::kInitToRtr, "INIT2RTR_QP", Kind::kQp},
    {model::kRtrToRts, "RTR2RTS_QP", Kind::kQp},
    {model::kRtsToRts, "RTS2RTS_QP", Kind::kQp},
    {model::kSendErrorToRts, "SQERR2RTS_QP", Kind::kQp},
    {model::kToError, "2ERR_QP", Kind::kQp},
    {model::kToReset, "2RST_QP", Kind::kQp},
    {model::kAttachToGroup, "ATTACH_TO_MCG", Kind::kQp},
    {model::kDetachFromGroup, "DETACH_FROM_MCG", Kind::kQp},
}};

constexpr std::array kOtherCommands{
    "QUERY_HCA_CAP",           "QUERY_ADAPTER",           "ACCESS_REG", "NOP", "QUERY_LAG",
    "QUERY_NIC_VPORT_CONTEXT", "QUERY_HCA_VPORT_CONTEXT", "other"};

IdPool pool_for(Kind kind, const DeviceSpec& spec) {
    // UARs are numbered in system pages, and follow the VARs.
    const uint32_t per_page = spec.uars_per_page();
    const uint32_t first_uar = (spec.first_uar() + per_page - 1) / per_page;
    switch (kind) {
        case Kind::kUctx:
            return {1, 4096};
        case Kind::kUar:
            return {first_uar, spec.uars / per_page - first_uar};
        case Kind::kPd:
            return {1, spec.pds};
        case Kind::kEq:
            return {1, 64};
        default:
            return {0x100, 65536};
    }
}

}  // namespace

const Action* find_action(uint64_t opcode) {
    const auto* found = std::ranges::find(kActions, opcode, &Action::opcode);
    return found == kActions.end() ? nullptr : found;
}

Firmware::Firmware(const DeviceSpec& spec, model::Nic& nic) : nic_(nic), devx_(spec.devx) {
    for (size_t kind = 0; kind < kKinds.size(); ++kind) {
        tables_.push_back({pool_for(static_cast<Kind>(kind), spec)});
        commands_[kKinds[kind].create] = commands_[kKinds[kind].destroy] = 0;
    }
    for (const Action& action : kActions) {
        commands_[action.name] = 0;
    }
    for (const char* command : kOtherCommands) {
        commands_[command] = 0;
    }
}

void Firmware::start() {
    for (size_t index = 0; index < kKinds.size(); ++index) {
        const auto kind = static_cast<Kind>(index);
        if (kind == Kind::kUctx && !devx_) continue;
        for (uint32_t i = 0; i < kKinds[index].kernels_own; ++i) {
            kept_.push_back(create(kind, nullptr));
        }
    }
}

void Firmware::stop() {
    kept_.clear();
}

ResourcePtr Firmware::create(Kind kind, const ResourcePtr& uctx, std::vector<ResourcePtr> uses,
                             View command, const std::optional<model::Buffers>& pinned) {
    using model::Status;
    const auto index = static_cast<size_t>(kind);
    if (std::ranges::count(uses, nullptr) > 0) refuse_create(kind, Status::kBadResource);
    const auto id = tables_[index].ids.take();
    if (!id) refuse_create(kind, Status::kNoneLeft);
    const Status status = command.empty() ? Status::kOk : nic_.create(*id, command, pinned);
    if (status != Status::kOk) {
        tables_[index].ids.give_back(*id);
        refuse_create(kind, status);
    }
    count(kKinds[index].create);
    if (uctx) uses.push_back(uctx);
    ResourcePtr resource(new Resource{kind, *id, uctx ? uctx->id : 0, false, std::move(uses)},
                         [this](Resource* ending) {
                             destroy(*ending);
                             delete ending;
                         });
    tables_[index].live[*id] = resource;
    return resource;
}

Bytes Firmware::execute(View command, const std::optional<model::Window>& pinned) {
    const Action* action = find_action(get(command, model::command::kOpcode));
    if (action == nullptr) refuse("other", model::Status::kBadOpcode);
    Bytes response(model::command::kSize);
    const model::Status status = nic_.execute(command, response, pinned);
    if (status != model::Status::kOk) refuse(action->name, status);
    count(action->name);
    return response;
}

void Firmware::destroy(const Resource& resource) {
    const auto index = static_cast<size_t>(resource.kind);
    if (const auto opcode = kKinds[index].in_data_path) {
        nic_.execute(model::make_command(*opcode, resource.id));
    }
    count(kKinds[index].destroy);
    tables_[index].live.erase(resource.id);
    tables_[index].ids.give_back(resource.id);
}

ResourcePtr Firmware::find(Kind kind, uint32_t id, const ResourcePtr& uctx) const {
    const Table& table = tables_[static_cast<size_t>(kind)];
    const auto found = table.live.find(id);
    if (found == table.live.end()) return nullptr;
    ResourcePtr resource = found->second.lock();
    return !uctx || resource->uid == uctx->id ? resource : nullptr;
}

void Firmware::abandon(ResourcePtr resource) {
    if (resource.use_count() == 1) return;
    count("DEALLOC_UAR");
    ++refused_;
    kept_.push_back(std::move(resource));
}

void Firmware::count(std::string_view command, uint64_t times) {
    commands_.at(command) += times;
}

void Firmware::refuse(std::string_view command, model::Status status) {
    count(command);
    ++refused_;
    throw Refusal{status == model::Status::kNoneLeft ? ENOMEM : EINVAL, status};
}

void Firmware::refuse_create(Kind kind, model::Status status) {
    refuse(kKinds[static_cast<size_t>(kind)].create, status);
}

void Firmware::refuse_destroy(Kind kind) {
    refuse(kKinds[static_cast<size_t>(kind)].destroy, model::Status::kInUse);
}

std::string Firmware::books() const {
    std::string text;
    for (size_t kind = 0; kind < kKinds.size(); ++kind) {
        std::array<char, 64> line{};
        snprintf(line.data(), line.size(), "%-16s %6u %6u\n", kKinds[kind].name,
                 tables_[kind].ids.used(), tables_[kind].ids.capacity());
        text += line.data();
    }
    const auto privileged =
        std::ranges::count_if(tables_[static_cast<size_t>(Kind::kUctx)].live,
                              [](const auto& entry) { return entry.second.lock()->privileged; });
    return text + count_line("privileged_uctx", privileged) + count_line("refused", refused_);
}

std::string Firmware::commands() const {
    std::string text;
    uint64_t total = 0;
    for (const auto& [name, count] : commands_) {
        text += count_line(name, count);
        total += count;
    }
    return count_line("total", total) + text;
}

std::string count_line(std::string_view name, uint64_t count) {
    std::array<char, 64> line{};
    snprintf(line.data(), line.size(), "%-24.*s %10" PRIu64 "\n", static_cast<int>(name.size()),
             name.data(), count);
    return line.data();
}

}  // namespace verbshare::sim
