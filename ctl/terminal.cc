#include "ctl/terminal.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/host/files.h"

namespace verbshare::ctl {

int complain(std::string_view message) {
    fprintf(stderr, "verbsharectl: %s\n", printable(std::string(message)).c_str());
    return 1;
}

int complain(const Error& error) {
    return complain(error.message.view());
}

int print_out(std::string_view text) {
    const auto written = write_all(STDOUT_FILENO, text);
    return written ? 0 : complain(written.error().within("cannot print"));
}

std::string format_age(int64_t seconds) {
    if (seconds >= 2 * 86400) return fmt::format("{}d", seconds / 86400);
    if (seconds >= 2 * 3600) return fmt::format("{}h", seconds / 3600);
    if (seconds >= 2 * 60) return fmt::format("{}m", seconds / 60);
    return fmt::format("{}s", std::max<int64_t>(seconds, 0));
}

std::string count_of(size_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Table::Table(std::vector<std::string> headings) {
    for (std::string& heading : headings) {
        right_aligned_.push_back(heading.starts_with('>'));
        if (right_aligned_.back()) heading.erase(0, 1);
    }
    add(std::move(headings));
}

void Table::add(std::vector<std::string> cells) {
    cells.resize(right_aligned_.size());
    for (std::string& cell : cells) {
        cell = printable(cell);
    }
    rows_.push_back(std::move(cells));
}

std::string Table::text() const {
    std::vector<size_t> widths(right_aligned_.size());
    for (const auto& row : rows_) {
        for (size_t column = 0; column < row.size(); ++column) {
            widths[column] = std::max(widths[column], row[column].size());
        }
    }
    std::string text;
    for (const auto& row : rows_) {
        std::string line;
        for (size_t column = 0; column < row.size(); ++column) {
            line += right_aligned_[column] ? fmt::format("{:>{}}  ", row[column], widths[column])
                                           : fmt::format("{:<{}}  ", row[column], widths[column]);
        }
        text.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
    }
    return text;
}

void Remarks::add(const std::string& device, const std::string& remark, const std::string& fix) {
    for (Remark& made : remarks_) {
        if (made.cause == remark && made.fix == fix) return made.devices.push_back(device);
    }
    remarks_.push_back({remark, fix, {device}});
}

void Remarks::add(const std::string& device, const pb::Problem& problem) {
    add(device, problem.cause(), problem.fix());
}

std::vector<pb::Problem> Remarks::problems() const {
    std::vector<pb::Problem> problems;
    for (const auto& [cause, fix, devices] : remarks_) {
        const std::string who = devices.size() <= 2 ? join(devices, " and ")
                                                    : fmt::format("{} and {} more", devices.front(),
                                                                  devices.size() - 1);
        problems.emplace_back().set_cause(fmt::format("{}: {}", who, cause));
        problems.back().set_fix(fix);
    }
    return problems;
}

std::vector<std::string> Remarks::lines() const {
    std::vector<std::string> lines;
    std::ranges::transform(problems(), std::back_inserter(lines), sentence_of);
    return lines;
}

}  // namespace verbshare::ctl
