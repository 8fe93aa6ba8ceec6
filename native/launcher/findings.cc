#include "native/launcher/findings.h"

#include "native/preload/complain.h"

namespace verbshare::launcher {

Findings::Findings(bool as_json) {
    if (as_json) json_.emplace(stdout).list("checks");
}

Findings::~Findings() {
    if (json_) json_->end_list().flag("ok", healthy_);
}

void Findings::fail(const char* check, const Error& problem) {
    healthy_ = false;
    add_problem("fail", check, problem);
}

void Findings::add_problem(const char* result, const char* check, const Error& problem) {
    const bool has_fix = !problem.fix().empty();
    add(result, check, problem.cause(),
        has_fix ? problem.fix() : "run verbsharectl doctor on the node");
}

void Findings::add(std::string_view result, const char* check, std::string_view message,
                   std::string_view fix) {
    if (json_) {
        json_->object().text("name", check).text("result", result);
        json_->text("message", message).text("fix", fix).end_object();
        return;
    }
    printf("%-6s%-10s%s\n", result == "fail" ? "FAIL" : Text<7>(result).c_str(), check,
           printable(message).c_str());
    if (!fix.empty()) printf("%16sfix: %s\n", "", printable(fix).c_str());
    fflush(stdout);  // the next check may hang
}

}  // namespace verbshare::launcher
