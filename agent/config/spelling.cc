#include "agent/config/spelling.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <locale>

namespace verbshare::config {
namespace {

constexpr std::string_view kLowerAndDigits = "abcdefghijklmnopqrstuvwxyz0123456789";
constexpr size_t kMaxInterfaceLength = 15;

bool is_alphanumeric(char c) {
    return (c >= 'A' && c <= 'Z') || kLowerAndDigits.find(c) != std::string_view::npos;
}

bool is_word(std::string_view text, std::string_view punctuation) {
    return !text.empty() && std::ranges::all_of(text, [&](char c) {
        return is_alphanumeric(c) || punctuation.find(c) != std::string_view::npos;
    });
}

std::optional<uint32_t> number(std::string_view text, int base) {
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return value;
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

// Protobuf refuses other strings, and the runtime cannot pass a NUL.
bool is_utf8_without_nul(std::string_view text) {
    const std::u8string bytes(text.begin(), text.end());
    std::u32string points(bytes.size(), U' ');
    std::mbstate_t state{};
    const char8_t* read = nullptr;
    char32_t* written = nullptr;
    const auto outcome =
        std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic())
            .in(state, bytes.data(), bytes.data() + bytes.size(), read, points.data(),
                points.data() + points.size(), written);
    return outcome == std::codecvt_base::ok && std::ranges::none_of(points, [](char32_t point) {
               return point == 0 || (point >= 0xd800 && point <= 0xdfff);
           });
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
    return fail(EINVAL, shown(text), " is not allowed").with_fix("use true or false");
}

Result<std::optional<uint32_t>> parse_unit_count(std::string_view text) {
    if (lower_case(text) == "auto") return std::nullopt;
    const auto count = number(text, 10);
    if (!count) {
        return fail(EINVAL, shown(text), " is not a number of units")
            .with_fix("use auto, or a whole number ", "such as 64, or 0 to drop the resource");
    }
    if (text.size() > 1 && text.front() == '0') {
        return fail(EINVAL, shown(text), " is octal to some YAML readers")
            .with_fix("remove the leading 0");
    }
    return count;
}

Result<size_t> parse_choice(std::string_view text, std::span<const std::string_view> choices) {
    for (size_t index = 0; index < choices.size(); ++index) {
        if (lower_case(choices[index]) == lower_case(text)) return index;
    }
    return fail(EINVAL, shown(text), " is not allowed").with_fix("use ", one_of(choices));
}

Result<std::string> parse_pci_id(std::string_view text) {
    std::string digits = lower_case(text);
    if (digits.starts_with("0x")) digits.erase(0, 2);
    if (digits.size() == 4 && number(digits, 16)) return digits;
    return fail(EINVAL, shown(text), " is not a PCI ID")
        .with_fix("use four hex digits in quotes, such as ", "\"15b3\", as `lspci -nn` shows them");
}

Result<std::string> parse_pci_address(std::string_view text) {
    auto parts = split(text, ':');
    if (parts.size() == 2) parts.insert(parts.begin(), "0");
    if (const auto tail = split(parts.back(), '.'); parts.size() == 3 && tail.size() == 2) {
        const auto domain = number(parts[0], 16);
        const uint32_t bus = number(parts[1], 16).value_or(UINT32_MAX);
        const uint32_t slot = number(tail[0], 16).value_or(UINT32_MAX);
        const uint32_t function = number(tail[1], 16).value_or(UINT32_MAX);
        if (domain && bus <= 0xff && slot <= 0x1f && function <= 7) {
            return fmt::format("{:04x}:{:02x}:{:02x}.{}", *domain, bus, slot, function);
        }
    }
    return fail(EINVAL, shown(text), " is not a PCI address")
        .with_fix("write it as \"0000:3b:00.0\"");
}

Result<std::string> parse_driver(std::string_view text) {
    if (is_word(text, "_-.") && text.size() <= 64) return std::string(text);
    return fail(EINVAL, shown(text), " is not a driver's name")
        .with_fix("write a list such as [mlx5_core]");
}

Result<std::string> parse_interface(std::string_view text) {
    if (is_word(text, "_-.@+=") && text.size() <= kMaxInterfaceLength) return std::string(text);
    return fail(EINVAL, shown(text), " is not an interface's name")
        .with_fix("write a list such as ", "[eth0, eth1], with no patterns and at most ",
                  kMaxInterfaceLength, " characters in a name");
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
        const auto first = number(trimmed(ends.front()), 10);
        const auto last = number(trimmed(ends.back()), 10);
        if (ends.size() > 2 || !first || !last || *first > *last) {
            return fail(EINVAL, shown(range), " is not a range of VF indices or sfnums")
                .with_fix("write ", "it as in \"p0#0-7,12\", the lower end first");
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
            .with_fix("use a lower-case DNS name ", "of at most ", kMaxLength,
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
    const size_t max_length = 63 - suffix.size();
    if (text.find('/') != std::string_view::npos) {
        return fail(EINVAL, shown(text), " has a slash")
            .with_fix("put what is before it in resourcePrefix");
    }
    if (!is_word(text, "-_.") || !is_alphanumeric(text.front()) || text.size() > max_length) {
        return fail(EINVAL, "Kubernetes would refuse a resource named after ", shown(text))
            .with_fix("use at most ", max_length,
                      " letters, digits, '-', '_' and '.', starting with a letter or digit");
    }
    return std::string(text);
}

Result<std::string> parse_variable_name(std::string_view text) {
    if (!is_word(text, "_") || (text.front() >= '0' && text.front() <= '9')) {
        return fail(EINVAL, "not a variable's name")
            .with_fix("use letters, digits and '_', and no digit ", "first");
    }
    if (text == "VERBSHARE_GRANTS") {
        return fail(EINVAL, "it would hide the container's grants from the library")
            .with_fix("remove it");
    }
    return std::string(text);
}

Result<std::string> parse_variable_value(std::string_view text) {
    if (is_utf8_without_nul(text)) return std::string(text);
    return fail(EINVAL, shown(text), " is not text")
        .with_fix("save the file as UTF-8, with no NUL in it");
}

Result<std::string> parse_host_path(std::string_view text) {
    if (auto checked = parse_variable_value(text); !checked) return checked;
    const auto parts = split(text, '/');
    if (!text.starts_with('/') || text.size() >= PATH_MAX || std::ranges::count(parts, "..") > 0) {
        return fail(EINVAL, shown(text), " is not allowed")
            .with_fix("use an absolute path with no '..', of ", "less than ", PATH_MAX, " bytes");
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
    for (char& c : lower) {
        if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    }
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
    std::string quoted = "\"";
    for (const unsigned char byte : text.substr(0, kMaxShown)) {
        if (byte == '"' || byte == '\\') quoted += '\\';
        quoted += byte >= ' ' && byte <= '~' ? std::string(1, static_cast<char>(byte))
                                             : fmt::format("\\x{:02x}", byte);
    }
    return quoted + (text.size() > kMaxShown ? "\"..." : "\"");
}

}  // namespace verbshare::config
