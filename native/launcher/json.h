#pragma once

#include <cstdint>
#include <cstdio>
#include <string_view>

namespace verbshare::launcher {

// Writes one JSON object as one line. Inside a list, the key is null.
class Json {
public:
    explicit Json(FILE* out);
    Json(const Json&) = delete;
    ~Json();

    Json& text(const char* key, std::string_view value);
    Json& number(const char* key, int64_t value);
    Json& flag(const char* key, bool value);

    Json& object(const char* key = nullptr) { return open(key, '{'); }
    Json& end_object() { return close('}'); }
    Json& list(const char* key) { return open(key, '['); }
    Json& end_list() { return close(']'); }

private:
    Json& open(const char* key, char bracket);
    Json& close(char bracket);
    void begin_value(const char* key);

    FILE* out_;
    bool first_ = true;
};

}  // namespace verbshare::launcher
