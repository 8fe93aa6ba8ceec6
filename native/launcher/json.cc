#include "native/launcher/json.h"

#include <cinttypes>

#include "base/utf8.h"

namespace verbshare::launcher {

Json::Json(FILE* out) : out_(out) {
    object();
}

Json::~Json() {
    end_object();
    fputc('\n', out_);
}

// A path need not be UTF-8, and JSON cannot hold a stray byte.
Json& Json::text(const char* key, std::string_view value) {
    begin_value(key);
    fputc('"', out_);
    while (!value.empty()) {
        const Character next = take_character(value);
        if (!next.code || next.is_control()) {
            fprintf(out_, "\\u%04x", static_cast<unsigned>(next.code.value_or(0xfffd)));
        } else {
            if (*next.code == '"' || *next.code == '\\') fputc('\\', out_);
            fwrite(next.bytes.data(), 1, next.bytes.size(), out_);
        }
    }
    fputc('"', out_);
    return *this;
}

Json& Json::number(const char* key, int64_t value) {
    begin_value(key);
    fprintf(out_, "%" PRId64, value);
    return *this;
}

Json& Json::flag(const char* key, bool value) {
    begin_value(key);
    fputs(value ? "true" : "false", out_);
    return *this;
}

Json& Json::open(const char* key, char bracket) {
    begin_value(key);
    fputc(bracket, out_);
    first_ = true;
    return *this;
}

Json& Json::close(char bracket) {
    fputc(bracket, out_);
    first_ = false;
    return *this;
}

void Json::begin_value(const char* key) {
    if (!first_) fputc(',', out_);
    first_ = false;
    if (key != nullptr) fprintf(out_, "\"%s\":", key);
}

}  // namespace verbshare::launcher
