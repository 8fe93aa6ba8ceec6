#include "agent/discovery/node_labels.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/host/log.h"

namespace verbshare {
namespace {

using LabelledDevices = std::vector<const DeviceInfo*>;

// NFD allows this namespace whatever its settings.
constexpr std::string_view kLabelPrefix = "feature.node.kubernetes.io/verbshare.";
constexpr std::time_t kRenewalSeconds = 600;
constexpr std::time_t kLifetimeSeconds = 3600 + kRenewalSeconds;

// Up to 63 letters, digits and dashes, with no dash at either end.
std::string label_value(std::string text) {
    std::ranges::replace_if(
        text, [](unsigned char byte) { return isalnum(byte) == 0; }, '-');
    text = text.erase(0, text.find_first_not_of('-')).substr(0, 63);
    return text.erase(text.find_last_not_of('-') + 1);
}

std::string label_lines(const LabelledDevices& devices) {
    std::string lines = fmt::format("{}nics={}\n", kLabelPrefix, devices.size());
    for (const auto& [name, field] :
         {std::pair{"link-type", &DeviceInfo::link_type}, {"model", &DeviceInfo::model}}) {
        std::string shared;
        for (const DeviceInfo* device : devices) {
            const std::string value = label_value(device->*field);
            if (!value.empty()) shared = shared.empty() || shared == value ? value : "mixed";
        }
        if (!shared.empty()) lines += fmt::format("{}{}={}\n", kLabelPrefix, name, shared);
    }
    return lines;
}

// It moves in steps, so that the file seldom changes.
std::string expiry_line(std::time_t now) {
    const std::time_t expiry = now - now % kRenewalSeconds + kLifetimeSeconds;
    std::tm fields{};
    std::array<char, 64> line{};
    strftime(line.data(), line.size(), "# +expiry-time=%FT%TZ\n", gmtime_r(&expiry, &fields));
    return line.data();
}

}  // namespace

void NodeLabels::publish(const LabelledDevices& devices, std::time_t now) {
    if (directory_.empty()) return;
    const Path file = directory_ / "verbshare";
    const auto found = read_file(file, 4096);
    const std::string before = found ? *found : "";

    // Of a device that has been away since this agent started, only the earlier one knew more.
    const bool all_seen = std::ranges::none_of(
        devices, [](const DeviceInfo* device) { return device->name.empty(); });
    const size_t kept = all_seen ? std::string::npos : before.find(kLabelPrefix);
    const std::string text =
        expiry_line(now) + (kept == std::string::npos ? label_lines(devices) : before.substr(kept));

    // The draft's name starts with a dot, which NFD skips. NFD does not run as root.
    const Result<> written = text == before ? Result<>() : replace_file(file, text, 0644);
    if (!written && !failing_) {
        log::warn("cannot write the node's labels",
                  {{"error", written.error().message.view()},
                   {"fix", "give --node-features-dir NFD's features.d, and make it writable"}});
    }
    failing_ = !written;
}

}  // namespace verbshare
