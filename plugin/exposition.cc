#include "plugin/exposition.h"

#include <array>
#include <cstdio>

namespace verbshare::plugin {
namespace {

// Fifteen digits give back any count, and any bound as it was typed.
std::string number(double value) {
    std::array<char, 32> text;
    snprintf(text.data(), text.size(), "%.15g", value);
    return text.data();
}

void append_label(std::string& labels, std::string_view name, std::string_view value) {
    labels.append(labels.empty() ? "" : ",").append(name).append("=\"");
    for (const char c : value) {
        if (c == '"' || c == '\\' || c == '\n') labels += '\\';
        labels += c == '\n' ? 'n' : c;
    }
    labels += '"';
}

void append_sample(std::string& page, const std::string& name, const std::string& labels,
                   double value) {
    page += name;
    if (!labels.empty()) page.append("{").append(labels).append("}");
    page.append(" ").append(number(value)).append("\n");
}

void append_histogram(std::string& page, const std::string& name, const std::string& labels,
                      const Family::Series& series) {
    const auto append_bucket = [&](const std::string& bound, double count) {
        std::string with_bound = labels;
        append_label(with_bound, "le", bound);
        append_sample(page, name + "_bucket", with_bound, count);
    };
    for (const auto& [bound, count] : series.at_most) {
        append_bucket(number(bound), count);
    }
    append_bucket("+Inf", series.value);
    append_sample(page, name + "_sum", labels, series.sum);
    append_sample(page, name + "_count", labels, series.value);
}

const char* type_name(MetricType type) {
    if (type == MetricType::kHistogram) return "histogram";
    return type == MetricType::kCounter ? "counter" : "gauge";
}

}  // namespace

Family& Exposition::add(const char* name, std::vector<std::string> labels, const char* help,
                        MetricType type) {
    families_.push_back({std::string("verbshare_") + name, help, type, std::move(labels)});
    return families_.back();
}

std::string Exposition::text() const {
    std::string page;
    for (const Family& family : families_) {
        if (family.series.empty()) continue;
        page += "# HELP " + family.name + " " + family.help + "\n";
        page += "# TYPE " + family.name + " " + type_name(family.type) + "\n";
        for (const auto& [values, series] : family.series) {
            std::string labels;
            for (size_t i = 0; i < values.size(); ++i) {
                append_label(labels, family.labels[i], values[i]);
            }
            if (family.type == MetricType::kHistogram) {
                append_histogram(page, family.name, labels, series);
            } else {
                append_sample(page, family.name, labels, series.value);
            }
        }
    }
    return page;
}

}  // namespace verbshare::plugin
