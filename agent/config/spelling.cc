#include "agent/config/spelling.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>

#include "base/host/number.h"
#include "base/host/printable.h"
#include "base/utf8.h"
#include "proto/unit.h"

namespace verbshare::config {
namespace {

constexpr size_t kMaxResourceNameLength = 63;  // after the slash

// The ones that format_memlock() prefers come first.
constexpr std::array<std::pair<std::string_view, uint64_t>, 9> kSizeSuffixes{{
    {"Ti", 1ULL << 40},
    {"Gi", 1 << 30},
    {"Mi", 1 << 20},
    {"Ki", 1 << 10},
    {"", 1},
    {"k", 1'000},
    {"M", 1'000'000},
    {"G", 1'000'000'000},
    {"T", 1'000'000'000'000},
}};

template <typename... Fix>
Error wrong(std::string_view text, std::string_view cause, const Fix&... fix) {
    return fail(EINVAL, shown(text), " ", cause).with_fix(fix...);
}

bool is_word(std::string_view text, std::string_view punctuation) {
    return !text.empty() && std::ranges::all_of(text, [&](char c) {
        return isalnum(static_cast<unsigned char>(c)) != 0 ||
               punctuation.find(c) != std::string_view::npos;
    });
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
        parts.push_back(text.substr(0, end));
        text.remove_prefix(end + 1);
    }
    parts.push_back(text);
    return parts;
}

std::string_view trimmed(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    return text.substr(0, text.find_last_not_of(' ') + 1);
}

Result<std::string> parse_word(std::string_view text, std::span<const std::string_view> choices) {
    const auto index = parse_choice(text, choices);
    if (!index) return index.error();
    return std::string(choices[*index]);
}

bool contains_path(const std::string& outer, const std::string& inner) {
    return outer == "/" || (inner + "/").starts_with(outer + "/");
}

}  // namespace

Result<bool> parse_flag(std::string_view text) {
    const std::string word = lower_case(text);
    if (word == "true" || word == "yes" || word == "on") return true;
    if (word == "false" || word == "no" || word == "off") return false;
    return wrong(text, "is not allowed", "use true or false");
}

Result<std::optional<uint32_t>> parse_unit_count(std::string_view text) {
    if (lower_case(text) == "auto") return std::nullopt;
    const auto count = parse_number<uint32_t>(text);
    if (!count) {
        return wrong(text, "is not a number of units",
                     "use auto, or a whole number such as 64, or 0 to drop the resource");
    }
    if (text.size() > 1 && text.front() == '0') {
        return wrong(text, "is octal to some YAML readers", "remove the leading 0");
    }
    return count;
}

Result<uint32_t> parse_bundle_size(std::string_view text, uint32_t least) {
    const auto size = parse_number<uint32_t>(text);
    if (size && *size >= least && *size <= kMaxUnitsPerDevice && std::to_string(*size) == text)
        return *size;
    return wrong(text, "is not a bundle's size", "use a whole number from ", least, " to ",
                 kMaxUnitsPerDevice, ", with no leading 0");
}

Result<uint64_t> parse_memlock(std::string_view text) {
    if (lower_case(text) == "unlimited") return kUnlimitedMemlock;
    const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
    const uint64_t number = parse_number<uint64_t>(text.substr(0, digits)).value_or(0);
    for (const auto& [suffix, bytes] : kSizeSuffixes) {
        if (text.substr(digits) != suffix || text.starts_with('0')) continue;
        // A smaller one is a number of KiB or MiB that lacks its suffix.
        if (number <= INT64_MAX / bytes && number * bytes >= 1 << 20) return number * bytes;
    }
    return wrong(text, "is not a size of 1Mi or more",
                 "use unlimited, or a whole number with its unit, such as 256Mi or 4Gi");
}

std::string format_memlock(uint64_t bytes) {
    if (bytes == kUnlimitedMemlock) return "unlimited";
    const auto& [suffix, unit] =
        *std::ranges::find_if(kSizeSuffixes, [&](auto& size) { return bytes % size.second == 0; });
    return fmt::format("{}{}", bytes / unit, suffix);
}

Result<size_t> parse_choice(std::string_view text, std::span<const std::string_view> choices) {
    for (size_t index = 0; index < choices.size(); ++index) {
        if (lower_case(choices[index]) == lower_case(text)) return index;
    }
    return wrong(text, "is not allowed", "use ", one_of(choices));
}

Result<std::string> parse_pci_id(std::string_view text) {
    std::string digits = lower_case(text);
    if (digits.starts_with("0x")) digits.erase(0, 2);
    if (digits.size() == 4 && parse_number<uint32_t>(digits, 16)) return digits;
    return wrong(text, "is not a PCI ID",
                 "use four hex digits in quotes, such as \"15b3\", as `lspci -nn` shows them");
}

Result<std::string> parse_pci_address(std::string_view text) {
    auto parts = split(text, ':');
    if (parts.size() == 2) parts.insert(parts.begin(), "0");
    const auto tail = split(parts.back(), '.');
    const auto hex = [](auto digits) { return parse_number<uint32_t>(digits, 16).value_or(~0U); };
    if (parts.size() != 3 || tail.size() != 2 || hex(parts[0]) == ~0U || hex(parts[1]) > 0xff ||
        hex(tail[0]) > 0x1f || hex(tail[1]) > 7) {
        return wrong(text, "is not a PCI address", "write it as \"0000:3b:00.0\"");
    }
    return fmt::format("{:04x}:{:02x}:{:02x}.{}", hex(parts[0]), hex(parts[1]), hex(tail[0]),
                       hex(tail[1]));
}

Result<std::string> parse_driver(std::string_view text) {
    if (is_word(text, "_-.") && text.size() <= 64) return std::string(text);
    return wrong(text, "is not a driver's name", "write a list such as [mlx5_core]");
}

Result<std::string> parse_interface(std::string_view text) {
    if (is_word(text, "_-.@+=") && text.size() <= 15) return std::string(text);
    return wrong(
        text, "is not an interface's name",
        "write a list such as [eth0, eth1], with no patterns and at most 15 characters in a name");
}

Result<std::string> parse_link_type(std::string_view text) {
    // sysfs and ibv_devinfo spell it this way.
    if (lower_case(text) == "ethernet") return "ether";
    return parse_word(text, std::array<std::string_view, 2>{"infiniband", "ether"});
}

Result<std::string> parse_function_type(std::string_view text) {
    return parse_word(text, std::array<std::string_view, 3>{"pf", "vf", "sf"});
}

Result<PfName> parse_pf_name(std::string_view text) {
    const size_t hash = text.find('#');
    auto interface = parse_interface(text.substr(0, hash));
    if (!interface) return interface.error();
    PfName name{.interface = *interface};
    if (hash == std::string_view::npos) return name;
    for (const std::string_view range : split(text.substr(hash + 1), ',')) {
        const auto ends = split(range, '-');
        const auto first = parse_number<uint32_t>(trimmed(ends.front()));
        const auto last = parse_number<uint32_t>(trimmed(ends.back()));
        if (ends.size() > 2 || !first || !last || *first > *last) {
            return wrong(range, "is not a range of VF indices or sfnums",
                         "write it as in \"p0#0-7,12\", the lower end first");
        }
        name.ranges.push_back({*first, *last});
    }
    return name;
}

Result<std::string> parse_resource_prefix(std::string_view text) {
    // Kubernetes also checks the name of the resource's quota, which has "requests." in front.
    constexpr size_t kMaxLength = 253 - std::string_view("requests.").size();
    const auto is_label = [](std::string_view label) {
        return is_word(label, "-") && label == lower_case(label) && label.front() != '-' &&
               label.back() != '-';
    };
    if (text.size() > kMaxLength || !std::ranges::all_of(split(text, '.'), is_label)) {
        return fail(EINVAL, "Kubernetes would refuse ", shown(text))
            .with_fix("use a lower-case DNS name of at most ", kMaxLength,
                      " characters, such as rdma or example.com");
    }
    if (text.ends_with("kubernetes.io") || text.starts_with("requests.")) {
        return fail(EINVAL, "Kubernetes keeps ", shown(text), " for itself")
            .with_fix("use a name such as rdma or example.com");
    }
    return std::string(text);
}

Result<std::string> parse_pool_name(std::string_view text, pb::Placement placement) {
    const std::string_view suffix = placement == pb::PLACEMENT_PER_DEVICE ? "-9999-var" : "-var";
    const size_t max_length = kMaxResourceNameLength - suffix.size();
    if (text.find('/') != std::string_view::npos) {
        return wrong(text, "has a slash", "put what is before it in resourcePrefix");
    }
    if (!is_word(text, "-_.") || !is_word(text.substr(0, 1), "") || text.size() > max_length) {
        return fail(EINVAL, "Kubernetes would refuse a resource named after ", shown(text))
            .with_fix("use at most ", max_length,
                      " letters, digits, '-', '_' and '.', starting with a letter or digit");
    }
    return std::string(text);
}

Result<std::string> parse_bundle_name(std::string_view text) {
    const std::string_view name = short_resource_name(text);
    if (name != text) {
        auto prefix = parse_resource_prefix(text.substr(0, text.size() - name.size() - 1));
        if (!prefix) return prefix;
    }
    if (!is_word(name, "-_.") || !is_word(name.substr(0, 1), "") ||
        !is_word(name.substr(name.size() - 1), "") || name.size() > kMaxResourceNameLength) {
        return fail(EINVAL, "Kubernetes would refuse a resource named ", shown(name))
            .with_fix("give the bundle a name of at most ", kMaxResourceNameLength,
                      " letters, digits, '-', '_' and '.', with a letter or digit at each end");
    }
    return std::string(text);
}

Result<std::string> parse_variable_name(std::string_view text) {
    if (!is_word(text, "_") || (text.front() >= '0' && text.front() <= '9')) {
        return fail(EINVAL, "not a variable's name")
            .with_fix("use letters, digits and '_', and no digit first");
    }
    if (text == "VERBSHARE_GRANTS") {
        return fail(EINVAL, "it would hide the container's grants from the library")
            .with_fix("remove it");
    }
    return std::string(text);
}

// Protobuf refuses other strings, and the runtime cannot pass a NUL.
Result<std::string> parse_text(std::string_view text) {
    for (std::string_view rest = text; !rest.empty();) {
        if (take_character(rest).code.value_or(0) != 0) continue;
        return wrong(text, "is not text", "save the file as UTF-8, with no NUL in it");
    }
    return std::string(text);
}

Result<std::string> parse_host_path(std::string_view text) {
    if (auto checked = parse_text(text); !checked) return checked;
    const auto parts = split(text, '/');
    if (!text.starts_with('/') || text.size() >= PATH_MAX || std::ranges::count(parts, "..") > 0) {
        return wrong(text, "is not allowed", "use an absolute path with no '..', of less than ",
                     PATH_MAX, " bytes");
    }
    std::string path;
    for (const std::string_view part : parts) {
        if (!part.empty() && part != ".") path.append("/").append(part);
    }
    return path.empty() ? "/" : path;
}

Result<std::string> parse_container_path(std::string_view text) {
    auto path = parse_host_path(text);
    if (!path) return path;
    // In most images /var/run is a link to /run.
    const std::string real = contains_path("/var/run", *path) ? path->substr(4) : *path;
    for (const std::string own :
         {"/run/verbshare/grants", "/run/verbshare/bin", "/run/verbshare/lib", "/dev/infiniband"}) {
        if (contains_path(own, real) || contains_path(real, own)) {
            return fail(EINVAL, shown(text), " overlaps ", own,
                        ", which verbshare fills in each container")
                .with_fix("choose another path");
        }
    }
    return path;
}

std::string lower_case(std::string_view text) {
    std::string lower(text);
    std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return tolower(c); });
    return lower;
}

std::string one_of(std::span<const std::string_view> words) {
    std::string list;
    for (size_t index = 0; index < words.size(); ++index) {
        if (index > 0) list += index + 1 == words.size() ? " or " : ", ";
        list += words[index];
    }
    return list;
}

std::string shown(std::string_view text) {
    constexpr size_t kMaxShown = 72;
    return in_quotes(text.substr(0, kMaxShown)) + (text.size() > kMaxShown ? "..." : "");
}

}  // namespace verbshare::config
