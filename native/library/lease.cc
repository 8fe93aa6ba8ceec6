#include "native/library/lease.h"

#include <cstring>

#include "native/lease/lending.h"
#include "native/library/context.h"
#include "native/library/errors.h"
#include "native/library/exports.h"
#include "native/library/pd.h"

namespace verbshare::library {
namespace {

constexpr const char* kVarQueryVariable = "VERBSHARE_VAR_QUERY";
constexpr uint32_t kMaxAttrSize = 4096;

// A newer caller's structure is accepted if it sets nothing that this release lacks.
Result<verbshare_open_attr> read_attr(const verbshare_open_attr* attr) {
    if (attr == nullptr) return verbshare_open_attr{};
    if (attr->size < sizeof *attr || attr->size > kMaxAttrSize) {
        return fail(EINVAL, "attr->size is ", attr->size)
            .with_fix("set it to sizeof(struct verbshare_open_attr)");
    }
    const std::span newer(reinterpret_cast<const uint8_t*>(attr + 1), attr->size - sizeof *attr);
    if ((attr->flags & ~uint32_t{VERBSHARE_OPEN_VAR_QUERY}) != 0 || attr->reserved != 0 ||
        std::ranges::any_of(newer, [](uint8_t byte) { return byte != 0; })) {
        return fail(EOPNOTSUPP,
                    "attr sets a flag or field that libverbshare " VERBSHARE_VERSION " lacks")
            .with_fix("zero the structure first, or use a newer library");
    }
    return *attr;
}

bool wants_var_query(const verbshare_open_attr& attr) {
    const char* variable = secure_getenv(kVarQueryVariable);
    return (attr.flags & VERBSHARE_OPEN_VAR_QUERY) != 0 ||
           (variable != nullptr && strcmp(variable, "1") == 0);
}

Result<lease::Owned<Device>> open_device(verbshare_lease& owner, const lease::HeldDevice& held) {
    auto device = lease::make_owned<Device>(owner, held);
    if (!device) return lease::no_memory();
    const auto context = import_context(held);
    if (!context) return context.error();
    device->context = *context;
    device->fd = device->context->cmd_fd;
    const auto pd = import_pd(held, device->context);
    if (!pd) return pd.error();
    device->pd = *pd;
    return device;
}

Result<> open_lease(const verbshare_open_attr* given, verbshare_lease** result) {
    const auto attr = read_attr(given);
    if (!attr) return attr.error();
    if (auto lending = start_lending(); !lending) return lending;
    auto opened = lease::make_owned<verbshare_lease>();
    if (!opened) return lease::no_memory();
    opened->var_query = wants_var_query(*attr);

    auto holding = lease::Holding::open({attr->grants_dir, attr->timeout_ms});
    if (!holding) return holding.error();
    opened->holding = std::move(*holding);
    for (uint32_t index = 0; index < opened->devices().size(); ++index) {
        auto device = open_device(*opened, opened->holding->devices()[index]);
        if (!device) return device.error();
        opened->devices()[index] = std::move(*device);
    }
    *result = opened.release();
    return {};
}

uint32_t count_imports(const verbshare_lease& open) {
    const lease::ProcessLock lock;
    uint32_t count = 0;
    for (const Import* import = open.imports; import != nullptr; import = import->next) {
        ++count;
    }
    return count;
}

// Closing a shared context destroys nothing, so a queue that was left would go on writing to
// memory that the program has freed, and ringing a page that has gone to another process.
Result<> check_no_queue(const Device& device) {
    const uint32_t queues = lease::count_completion_queues(device.context->cmd_fd);
    if (queues == 0 || device.held.was_reset()) return {};
    return fail(EBUSY, "the context on ", device.held.label(), " still has queues (CQs: ", queues,
                ")")
        .with_fix("destroy them and their QPs first");
}

Result<> close_lease(verbshare_lease* open) {
    if (const uint32_t imports = count_imports(*open);
        open->tds != 0 || open->vars != 0 || open->buffers != 0 || imports != 0) {
        return fail(EBUSY, "the lease is still in use (TDs: ", open->tds.load(),
                    ", VARs: ", open->vars.load(), ", buffers: ", open->buffers.load(),
                    ", imported PDs and MRs: ", imports, ")")
            .with_fix("release those first");
    }
    for (const auto& device : open->devices()) {
        if (open->origin.inherited()) break;  // the queues and domains are the parent's
        if (auto idle = check_no_queue(*device); !idle) return idle;
        if (auto idle = check_no_parent_domain(device->held, device->pd); !idle) return idle;
    }
    lease::Free()(open);
    return {};
}

}  // namespace

Device::Device(verbshare_lease& owner, const lease::HeldDevice& held_device)
    : verbshare_device{.name = held_device.header().name.data(),
                       .address = held_device.header().address.data(),
                       .numa_node = held_device.header().numa_node,
                       .pd_number = held_device.header().pd_number,
                       .td_units = held_device.header().td_units,
                       .var_units = held_device.header().var_count,
                       // Programs take pages to mean that they can have TDs.
                       .pages = held_device.has_blueflame() ? held_device.header().page_count : 0,
                       .pd_handle = held_device.header().pd_handle},
      lease(owner),
      held(held_device) {}

Device::~Device() {
    revoke_all(*this);
    if (pd != nullptr && !lease.origin.inherited()) ibv_unimport_pd(pd);
    if (context != nullptr) ibv_close_device(context);
}

}  // namespace verbshare::library

using namespace verbshare;
using namespace verbshare::library;

Result<> verbshare_lease::check_process() const {
    if (!origin.inherited()) return {};
    return fail(EPERM, "this lease was opened before fork")
        .with_fix("call verbshare_open in the child");
}

Result<Device*> verbshare_lease::device_of(const ibv_context& context) {
    for (const auto& device : devices()) {
        if (device->context == &context || device->held.is_context(context.cmd_fd)) {
            return device.get();
        }
    }
    for (const auto& device : devices()) {
        if (auto alive = device->held.check(); !alive) return alive.error();
    }
    return fail(ESTALE, "the ibv_context is not this lease's")
        .with_fix("import the lease's fd, or run the program under verbshare exec");
}

void verbshare_lease::add_import(lease::Owned<Import> import) {
    const lease::ProcessLock lock;
    import->next = imports;
    imports = import.release();
}

lease::Owned<Import> verbshare_lease::take_import(const void* object) {
    const lease::ProcessLock lock;
    for (Import** link = &imports; *link != nullptr; link = &(*link)->next) {
        if ((*link)->object == object) {
            return lease::Owned<Import>(std::exchange(*link, (*link)->next));
        }
    }
    return nullptr;
}

int verbshare_open(const verbshare_open_attr* attr, verbshare_lease** lease) {
    return run_call(__func__, {lease}, [&] { return open_lease(attr, lease); });
}

int verbshare_close(verbshare_lease* lease) {
    return run_call(__func__, {lease}, [&] { return close_lease(lease); });
}

int verbshare_count_devices(const verbshare_lease* lease, uint32_t* count) {
    return run_call(__func__, {lease, count}, [&] {
        *count = lease->holding->devices().size();
        return Result<>();
    });
}

int verbshare_get_device(verbshare_lease* lease, uint32_t index, const verbshare_device** device) {
    return run_call(__func__, {lease, device}, [&]() -> Result<> {
        if (index >= lease->devices().size()) {
            return fail(ENODEV, "there is no device ", index, ": the lease's last is ",
                        lease->devices().size() - 1);
        }
        *device = lease->devices()[index].get();
        return {};
    });
}

int verbshare_check(const verbshare_device* device) {
    return run_call(__func__, {device}, [&] { return Device::of(device).held.check(); });
}
