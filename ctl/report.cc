#include "ctl/report.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "proto/container_path.h"
#include "proto/problem.h"

namespace verbshare::ctl {
namespace {

using google::protobuf::RepeatedPtrField;

std::string timestamp(time_t unix_seconds) {
    tm fields{};
    std::array<char, 64> text{};
    if (unix_seconds <= 0 || gmtime_r(&unix_seconds, &fields) == nullptr) return "";
    return {text.data(), strftime(text.data(), text.size(), "%FT%TZ", &fields)};
}

RepeatedPtrField<std::string> sentences(const RepeatedPtrField<pb::Problem>& problems) {
    RepeatedPtrField<std::string> all;
    std::ranges::for_each(problems, [&](const auto& problem) { all.Add(sentence_of(problem)); });
    return all;
}

report::Device device_report(const pb::DeviceStatus& device) {
    report::Device out;
    out.set_address(device.address());
    out.set_name(device.name());
    out.set_node(device.node());
    out.set_firmware(device.firmware());
    out.set_model(device.model());
    out.set_mlx5(device.mlx5());
    out.set_function(device.function());
    out.set_link_type(device.link_type());
    *out.mutable_interfaces() = device.interfaces();
    out.set_numa_node(device.numa_node());
    out.set_port_active(device.port_active());
    out.set_pool(device.pool());
    *out.mutable_notes() = sentences(device.notes());
    if (device.has_fault()) {
        out.mutable_fault()->set_reason(device.fault().reason());
        out.mutable_fault()->set_message(device.fault().message());
        out.mutable_fault()->set_since(timestamp(device.fault().since_unix_seconds()));
    }
    out.set_resets(device.resets());
    out.set_pages(device.pages());
    out.set_vars(device.vars());
    out.mutable_stock()->set_pages(device.stock_pages());
    out.mutable_stock()->set_wanted_pages(device.wanted_pages());
    out.mutable_stock()->set_vars(device.stock_vars());
    out.mutable_stock()->set_wanted_vars(device.wanted_vars());
    return out;
}

report::Resource resource_report(const pb::UnitStatus& units, const pb::Status& status) {
    report::Resource out;
    out.set_resource(units.resource());
    out.set_pool(units.pool());
    out.set_device(units.device());
    out.set_units(units.units());
    out.set_granted(units.granted());
    out.set_free(units.free());
    out.set_unhealthy(units.unhealthy());
    out.set_registered(std::ranges::count(status.registered(), units.resource()) > 0);
    out.set_dra(units.dra());
    return out;
}

report::Notice notice_report(const pb::Notice& notice) {
    report::Notice out;
    out.set_reason(notice.reason());
    out.set_namespace_(notice.container().namespace_());
    out.set_pod(notice.container().pod());
    out.set_container(notice.container().name());
    out.set_device(notice.device());
    out.set_message(sentence_of(notice.problem()));
    out.set_since(timestamp(notice.since_unix_seconds()));
    out.set_count(notice.count());
    return out;
}

}  // namespace

report::Lease lease_report(const pb::LeaseStatus& lease) {
    report::Lease out;
    out.set_id(lease.id());
    out.set_pool(lease.pool());
    out.set_device(lease.device());
    out.set_namespace_(lease.container().namespace_());
    out.set_pod(lease.container().pod());
    out.set_container(lease.container().name());
    out.set_state(lease.state());
    out.set_since(timestamp(lease.since_unix_seconds()));
    out.set_holders(lease.holders());
    out.set_pages_used(lease.pages_used());
    out.set_non_cached_pages_used(lease.non_cached_pages_used());
    out.set_page_quota(lease.page_quota());
    out.set_vars_used(lease.vars_used());
    out.set_var_quota(lease.var_quota());
    out.set_qps(lease.qps());
    out.set_cqs(lease.cqs());
    out.set_mrs(lease.mrs());
    out.set_pds(lease.pds());
    out.set_devx_objects(lease.devx_objects());
    *out.mutable_findings() = lease.findings();
    return out;
}

std::string owner_of(const report::Lease& lease) {
    if (lease.pod().empty()) return "(" + lease.id() + ")";
    return container_path(lease.namespace_(), lease.pod(), lease.container());
}

report::Status status_report(const pb::Status& status) {
    report::Status out;
    out.set_version(status.version());
    out.set_ready(status.ready());
    out.set_plugin_connected(status.plugin_connected());
    out.set_driver_connected(status.driver_connected());
    out.set_driver_problem(sentence_of(status.driver_problem()));
    for (const pb::PoolStatus& pool : status.pools()) {
        report::Pool& added = *out.add_pools();
        added.set_name(pool.name());
        added.set_devices(pool.devices());
        *added.mutable_warnings() = sentences(pool.warnings());
    }
    for (const pb::UnitStatus& units : status.units()) {
        *out.add_resources() = resource_report(units, status);
    }
    for (const pb::LeaseStatus& lease : status.leases()) {
        *out.add_leases() = lease_report(lease);
    }
    for (const pb::DeviceStatus& device : status.devices()) {
        if (!device.pool().empty()) *out.add_devices() = device_report(device);
    }
    for (const pb::Notice& notice : status.notices()) {
        *out.add_notices() = notice_report(notice);
    }
    *out.mutable_problems() = sentences(status.problems());
    return out;
}

std::set<std::string> not_offered(const report::Status& status, bool dra) {
    std::set<std::string> names;
    for (const report::Resource& resource : status.resources()) {
        if (resource.dra() == dra && !resource.registered()) names.insert(resource.resource());
    }
    return names;
}

report::Devices devices_report(const pb::Status& status) {
    report::Devices out;
    for (const pb::DeviceStatus& device : status.devices()) {
        *out.add_devices() = device_report(device);
    }
    *out.mutable_problems() = sentences(status.problems());
    return out;
}

report::Pause pause_report(const pb::Status& status, std::string_view device) {
    report::Pause out;
    std::string address;
    for (const pb::DeviceStatus& each : status.devices()) {
        const bool named = !device.empty() && (device == each.address() || device == each.name());
        if (named) address = each.address();
        if (named || (device.empty() && !each.pool().empty())) {
            *out.add_devices() = device_report(each);
        }
    }
    for (const pb::LeaseStatus& lease : status.leases()) {
        if (lease.state() == "reset") continue;  // it no longer has the driver
        if (device.empty() || lease.device() == address) *out.add_leases() = lease_report(lease);
    }
    return out;
}

std::string to_json(const google::protobuf::Message& report) {
    google::protobuf::util::JsonPrintOptions options;
    options.add_whitespace = true;
    options.always_print_primitive_fields = true;
    std::string json;
    // It fails only for Any and the well-known types, which no report has.
    (void)google::protobuf::util::MessageToJsonString(report, &json, options);
    return json;
}

}  // namespace verbshare::ctl
