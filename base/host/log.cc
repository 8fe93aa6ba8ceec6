#include "base/host/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>

#include "base/host/printable.h"

namespace verbshare::log {
namespace {

bool as_json = false;

// Never destroyed, because threads may log while the process exits.
spdlog::logger& logger() {
    static auto* instance =
        new spdlog::logger("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    return *instance;
}

bool is_plain(char c) {
    return c > ' ' && c <= '~' && c != '"' && c != '\\' && c != '=';
}

void write(spdlog::level::level_enum level, std::string_view event, Fields fields) {
    if (!logger().should_log(level)) return;
    std::string line = as_json ? "\"event\":" + json_string(event) : std::string(event);
    for (const auto& [key, value] : fields) {
        if (value.empty()) continue;
        if (as_json) {
            line += "," + json_string(key) + ":" + json_string(value);
        } else {
            line.append(" ").append(key).append("=");
            line += std::ranges::all_of(value, is_plain) ? std::string(value) : in_quotes(value);
        }
    }
    logger().log(level, spdlog::string_view_t(line));
}

}  // namespace

void configure(const Options& options) {
    as_json = options.format == "json";
    logger().set_level(spdlog::level::from_str(options.level));
    logger().set_pattern(as_json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})"
                                 : "%Y-%m-%dT%H:%M:%S.%eZ %l %v",
                         spdlog::pattern_time_type::utc);
}

void debug(std::string_view event, Fields fields) {
    write(spdlog::level::debug, event, fields);
}

void info(std::string_view event, Fields fields) {
    write(spdlog::level::info, event, fields);
}

void warn(std::string_view event, Fields fields) {
    write(spdlog::level::warn, event, fields);
}

void error(std::string_view event, Fields fields) {
    write(spdlog::level::err, event, fields);
}

}  // namespace verbshare::log
