#include "ctl/commands.h"

#include <cstdlib>
#include <ctime>

#include "agent/config/spelling.h"
#include "base/host/printable.h"
#include "ctl/doctor.h"
#include "ctl/render.h"
#include "ctl/report.h"
#include "ctl/terminal.h"

namespace verbshare::ctl {
namespace {

using namespace std::chrono_literals;

// The agent answers within about a second even if a device hangs.
constexpr auto kStatusTimeout = 10s;
// A firmware command for each page of the stock.
constexpr auto kPauseTimeout = 120s;

template <typename Report>
int print(const Options& options, const Report& report) {
    return print_out(options.json ? to_json(report) : render(report, time(nullptr)));
}

// The agent knows an address only as sysfs spells it, and lspci leaves the domain out.
std::string as_sysfs_spells(const std::string& device) {
    const auto address = config::parse_pci_address(device);
    return address ? *address : device;
}

}  // namespace

Result<pb::Status> fetch_status(const StateDir& state) {
    pb::Request request;
    request.mutable_status();
    auto reply = call_agent(state, request, kStatusTimeout);
    if (!reply) return reply.error();
    return std::move(*reply->mutable_status());
}

int show_status(const Options& options) {
    const auto status = fetch_status(options.state);
    if (!status) return complain(status.error());
    return print(options, status_report(*status));
}

int show_devices(const Options& options) {
    const auto status = fetch_status(options.state);
    if (!status) return complain(status.error());
    return print(options, devices_report(*status));
}

int run_doctor(const Options& options) {
    const char* api_server = getenv("KUBERNETES_SERVICE_HOST");
    const report::Doctor doctor = diagnose(
        fetch_status(options.state),
        {.now = time(nullptr), .in_cluster = api_server != nullptr && *api_server != '\0'});
    return print(options, doctor) == 0 && doctor.ok() ? 0 : 1;
}

int set_paused(const Options& options, const std::string& device, bool paused) {
    pb::Request request;
    request.mutable_pause()->set_device(printable(as_sysfs_spells(device)));
    request.mutable_pause()->set_paused(paused);
    const auto reply = call_agent(options.state, request, kPauseTimeout);
    if (!reply) return complain(reply.error());
    return print(options, pause_report(reply->status(), request.pause().device()));
}

int ping(const Options& options) {
    const auto status = fetch_status(options.state);
    return status ? 0 : complain(status.error());
}

}  // namespace verbshare::ctl
