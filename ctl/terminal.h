#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/host/printable.h"
#include "proto/problem.h"

namespace verbshare::ctl {

// Writes "verbsharectl: <message>" to stderr, and returns the exit status of a failure.
int complain(std::string_view message);
int complain(const Error& error);
// Writes to stdout, and returns the exit status.
int print_out(std::string_view text);

// 45s, 12m, 3h or 2d.
std::string format_age(int64_t seconds);
// "1 device", "2 devices".
std::string count_of(size_t count, std::string_view noun);

template <typename Words>
std::string join(const Words& words, std::string_view separator) {
    std::string joined;
    for (const auto& word : words) {
        joined.append(joined.empty() ? "" : separator).append(word);
    }
    return joined;
}

// Columns as wide as their widest cell. Every cell is made printable.
class Table {
public:
    // A heading that starts with '>' aligns its column to the right.
    explicit Table(std::vector<std::string> headings);

    void add(std::vector<std::string> cells);
    std::string text() const;

private:
    std::vector<bool> right_aligned_;
    std::vector<std::vector<std::string>> rows_;
};

// What is to be said of devices. Hundreds of VFs tend to have the same remark, and share a line.
class Remarks {
public:
    void add(const std::string& device, const std::string& remark, const std::string& fix = "");
    void add(const std::string& device, const pb::Problem& problem);
    // Such as "0000:3b:00.2 and 63 more: remark", in the order in which they were first made.
    std::vector<pb::Problem> problems() const;
    std::vector<std::string> lines() const;

private:
    struct Remark {
        std::string cause;
        std::string fix;
        std::vector<std::string> devices;
    };
    std::vector<Remark> remarks_;
};

}  // namespace verbshare::ctl
