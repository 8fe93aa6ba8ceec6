#include "ctl/input.h"

#include <unistd.h>

#include "agent/config/config.h"

namespace verbshare::ctl {

std::string input_name(const std::string& file) {
    return file == "-" ? "standard input" : file;
}

Result<std::string> read_input(const std::string& file, std::string_view fix) {
    auto text =
        file == "-" ? read_to_end(STDIN_FILENO, kMaxConfigSize) : read_file(file, kMaxConfigSize);
    if (text) return text;
    const Error error = text.code() == EFBIG
                            ? fail(EFBIG, "larger than ", kMaxConfigSize >> 10, " KiB")
                            : fail(text.code(), describe_errno(text.code()));
    return error.with_fix(fix).within(input_name(file));
}

}  // namespace verbshare::ctl
