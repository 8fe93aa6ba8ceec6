#include "native/launcher/doctor.h"

#include <sys/resource.h>

#include "native/launcher/container.h"
#include "native/launcher/exec.h"
#include "native/launcher/findings.h"
#include "native/launcher/open_lease.h"
#include "native/launcher/trial.h"
#include "native/lease/holding.h"
#include "native/lease/memlock.h"

namespace verbshare::launcher {
namespace {

// Few real programs run in less, so below this the limit is a failure and not a warning.
constexpr rlim_t kLeastMemlock = 64 << 20;

Text<31> describe_limit(rlim_t bytes) {
    return bytes == RLIM_INFINITY ? Text<31>("unlimited") : lease::describe_size(bytes);
}

// It judges the limit of the container's command, if that is higher than its own. `device` is null
// if the lease did not open.
void check_memlock(Findings& findings, const verbshare_device* device) {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    const rlim_t own = limit.rlim_cur;
    if (own != RLIM_INFINITY && device != nullptr && pins_past_limit(*device)) {
        return findings.ok("memlock", describe_limit(own), ", lifted by CAP_IPC_LOCK");
    }
    const rlim_t bytes = std::max(own, first_process_memlock().value_or(0));
    const Text<63> size(describe_limit(bytes), bytes != own ? " for the container's command" : "");
    if (bytes == RLIM_INFINITY) {
        findings.ok("memlock", size);
    } else {
        const Error problem = fail(ENOMEM, size, "; queues and registered memory count against it")
                                  .with_fix(lease::kMemlockFix);
        bytes < kLeastMemlock ? findings.fail("memlock", problem)
                              : findings.warn("memlock", problem);
    }
    if (own < bytes) {
        findings.warn(
            "memlock",
            fail(ENOMEM, "only ", describe_limit(own),
                 " for this process: what kubectl exec starts does not get a pool's limit")
                .with_fix("start large programs from the container's command, or set "
                          "LimitMEMLOCK=infinity in the runtime's systemd unit"));
    }
}

void check_preload(Findings& findings) {
    const FirstStage stage = first_stage();
    if (stage == FirstStage::kNotLoaded) {
        return findings.fail(
            "preload",
            fail(ENOENT, kPreloadList, " names ", kFirstStageName, ", which did not load")
                .with_fix(
                    "see the loader's message above, and run verbsharectl doctor on the node"));
    }
    const auto preload = find_preload();
    if (!preload) return findings.fail("preload", preload.error());
    if (stage == FirstStage::kLoaded) {
        return findings.ok("preload", "on for every process, through ", kPreloadList);
    }
    findings.ok("preload", "only under verbshare exec, since ", kPreloadList, " does not name ",
                kFirstStageName, ", as it does with a bundle or a pool's preload key");
}

// A denial of the grant's files or socket gives EACCES. One of the device drops its fd from the
// agent's reply, which the library reports as EMFILE.
void check_selinux(Findings& findings, const Error& failure) {
    const auto context = selinux_context();
    if (!context || (failure.code != EACCES && failure.code != EMFILE)) return;
    findings.warn("selinux",
                  fail(failure.code, "SELinux may have denied that to ", *context)
                      .with_fix("see ausearch -m avc on the node. A container needs setsebool -P "
                                "container_use_devices on, grants that are labelled "
                                "container_file_t, and an agent that runs as spc_t"));
}

// Returns whether a QP can be addressed through the port.
bool check_gid(Findings& findings, const Text<95>& name, const Port& port) {
    if (!port.roce()) return true;
    const Gid* gid = port.best_gid();
    if (port.needs_secondary_network()) {
        const Error problem = fail(ENODEV, name, ": ", kRefusedGids).with_fix(kRefusedGidsFix);
        gid == nullptr ? findings.fail("gid", problem) : findings.warn("gid", problem);
    } else if (gid == nullptr) {
        findings.fail("gid", fail(EADDRNOTAVAIL, name, " has no GID").with_fix(kGidFix));
    } else if (!gid->routable()) {
        findings.warn("gid", fail(EADDRNOTAVAIL, name, " has only link-local GIDs, such as GID ",
                                  gid->entry.gid_index)
                                 .with_fix(kGidFix));
    } else if (!gid->own) {
        findings.warn("gid", fail(EADDRNOTAVAIL, name, ": use GID ", gid->entry.gid_index, ". But ",
                                  gid->address(), kForeignGid)
                                 .with_fix(kForeignGidFix));
    } else {
        findings.ok("gid", name, ": use GID ", gid->entry.gid_index, ", ", gid->type(), ' ',
                    gid->address());
    }
    return gid != nullptr;
}

bool has_active_port(const verbshare_device& device, uint8_t ports) {
    for (unsigned number = 1; number <= ports; ++number) {
        const auto port = Port::query(device.context, number);
        if (port && port->active()) return true;
    }
    return false;
}

void check_port(Findings& findings, const verbshare_device& device, uint8_t number,
                bool any_active) {
    const auto port = Port::query(device.context, number);
    if (!port) return findings.fail("port", port.error());
    const Text<95> name(device.name, " port ", number);
    if (!port->active()) {
        // Most ports of a multi-plane NIC never come up.
        if (any_active) return findings.ok("port", name, " is ", port->state(), ", so use another");
        const bool has_link = port->attributes().state != IBV_PORT_DOWN;
        return findings.fail("port",
                             fail(ENETDOWN, name, " is ", port->state())
                                 .with_fix(has_link ? "check that a subnet manager runs"
                                                    : "check the cable, the switch and the node's "
                                                      "interface"));
    }
    findings.ok("port", name, " is active");
    if (!check_gid(findings, name, *port)) return;
    const auto written = try_rdma_write(device, *port);
    if (!written) return findings.fail("data", written.error());
    findings.ok("data", name, ": an RDMA write of ", kTrialBytes, " bytes arrived");
}

// Only programs that ask the library for buffers need this.
void check_buffers(Findings& findings, const verbshare_device& device) {
    verbshare_buffer* buffer = nullptr;
    const int result = verbshare_alloc_buffer(&device, kTrialBytes, 0, &buffer);
    if (result != 0) return findings.warn("devx", last_error(result));
    verbshare_free_buffer(buffer);
    findings.ok("devx", device.name, " made a umem and an mkey");
}

void check_device(Findings& findings, const verbshare_device& device) {
    findings.ok("lease", device.name, " (", device.address, "): ", device.td_units, " td, ",
                device.var_units, " var");
    const auto ports = count_ports(device.context);
    if (!ports) return findings.fail("port", ports.error());
    const bool any_active = has_active_port(device, *ports);
    for (unsigned number = 1; number <= *ports; ++number) {
        check_port(findings, device, number, any_active);
    }
    check_buffers(findings, device);
}

void check_split(Findings& findings) {
    const auto holding = lease::Holding::open();
    const Result<> whole = holding ? (*holding)->devices().check_not_split() : holding.error();
    if (!whole) findings.warn("lease", whole.error());
}

}  // namespace

bool run_doctor(bool as_json) {
    Findings findings(as_json);
    const auto lease = OpenLease::open();
    if (!lease) {
        findings.fail("lease", lease.error());
        // The other checks would be of the wrong container.
        if (is_beside_a_grant()) return false;
        check_selinux(findings, lease.error());
    }
    for (uint32_t index = 0; lease && lease->device(index) != nullptr; ++index) {
        check_device(findings, *lease->device(index));
    }
    if (lease && lease->device(1) != nullptr) check_split(findings);
    check_memlock(findings, lease ? lease->device(0) : nullptr);
    check_preload(findings);
    return findings.healthy();
}

}  // namespace verbshare::launcher
