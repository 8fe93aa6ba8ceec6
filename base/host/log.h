#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

// One line on stderr for each event. Fields are quoted and escaped, so a user's text stays text.
namespace verbshare::log {

struct Options {
    std::string level = "info";   // debug, info, warn or error
    std::string format = "text";  // text or json
};

struct Field {
    std::string_view key;
    std::string_view value;  // left out if empty
};
using Fields = std::initializer_list<Field>;

void configure(const Options& options);

void debug(std::string_view event, Fields fields = {});
void info(std::string_view event, Fields fields = {});
void warn(std::string_view event, Fields fields = {});
void error(std::string_view event, Fields fields = {});

}  // namespace verbshare::log
