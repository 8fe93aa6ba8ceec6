#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "sim/machine/topology.h"
#include "sim/model/nic.h"
#include "sim/nic/id_pool.h"

namespace verbshare::sim {

enum class Kind { kUctx, kUar, kPd, kTransportDomain, kUmem, kMkey, kEq, kCq, kQp, kRmp, kSq };

// A firmware object. It is destroyed when its last owner lets go.
struct Resource {
    Kind kind;
    uint32_t id;
    uint32_t uid;  // of the user context that made it; 0 is the kernel's
    bool privileged = false;
    std::vector<std::shared_ptr<Resource>> uses;
    std::function<void(const model::Event&)> on_event;
};
using ResourcePtr = std::shared_ptr<Resource>;

// A command that modifies or queries an object of the data path.
struct Action {
    model::Opcode opcode;
    const char* name;
    Kind kind;
    bool queries = false;
};
// Null if the opcode is not one.
const Action* find_action(uint64_t opcode);

// A device's finite objects, and the count of the commands that a real driver would have sent. It
// follows the firmware of tests/mlx5-vm.
class Firmware {
public:
    Firmware(const DeviceSpec& spec, model::Nic& nic);
    Firmware(const Firmware&) = delete;

    // Makes and drops what the kernel keeps for itself. Stopping also ends every leak.
    void start();
    void stop();

    // `uctx` is null for the kernel. Refuses with ENOMEM if none is left, and with EINVAL if one of
    // `uses` is null. An object of the data path needs a command, as for model::Nic::create.
    ResourcePtr create(Kind kind, const ResourcePtr& uctx, std::vector<ResourcePtr> uses = {},
                       View command = {}, const std::optional<model::Buffers>& pinned = {});
    // Runs an Action, and returns its response.
    Bytes execute(View command, const std::optional<model::Window>& pinned = {});
    // Null if there is none, or it is another user context's.
    ResourcePtr find(Kind kind, uint32_t id, const ResourcePtr& uctx) const;
    // For an owner that ignores a refusal: if something still uses the object, it is never freed.
    void abandon(ResourcePtr resource);

    void count(std::string_view command, uint64_t times = 1);
    // Each counts the command, and throws its Refusal.
    [[noreturn]] void refuse(std::string_view command, model::Status status);
    [[noreturn]] void refuse_create(Kind kind, model::Status status);
    [[noreturn]] void refuse_destroy(Kind kind);

    // The texts of firmware_books and firmware_commands. Their lengths never change.
    std::string books() const;
    std::string commands() const;

private:
    struct Table {
        IdPool ids;
        std::map<uint32_t, std::weak_ptr<Resource>> live;
    };

    void destroy(const Resource& resource);

    model::Nic& nic_;
    bool devx_;
    std::vector<Table> tables_;
    std::map<std::string_view, uint64_t> commands_;
    uint64_t refused_ = 0;
    std::vector<ResourcePtr> kept_;  // last, because dropping them uses the rest
};

// A line of those files.
std::string count_line(std::string_view name, uint64_t count);

}  // namespace verbshare::sim
