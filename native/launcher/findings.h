#pragma once

#include "base/result.h"
#include "native/launcher/json.h"

namespace verbshare::launcher {

// Prints doctor's findings as they come, in the forms of `verbsharectl doctor`.
class Findings {
public:
    explicit Findings(bool as_json);
    Findings(const Findings&) = delete;
    ~Findings();

    template <typename... Parts>
    void ok(const char* check, const Parts&... parts) {
        add("ok", check, Text<767>(parts...).view(), "");
    }
    void warn(const char* check, const Error& problem) { add_problem("warn", check, problem); }
    void fail(const char* check, const Error& problem);

    bool healthy() const { return healthy_; }

private:
    void add_problem(const char* result, const char* check, const Error& problem);
    void add(std::string_view result, const char* check, std::string_view message,
             std::string_view fix);

    std::optional<Json> json_;
    bool healthy_ = true;
};

}  // namespace verbshare::launcher
