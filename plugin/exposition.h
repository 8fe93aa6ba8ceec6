#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

// Prometheus' text format. prometheus-cpp is packaged only as a shared library, which would bring
// the shared C++ runtime and its resident pages into the plugin.
namespace verbshare::plugin {

enum class MetricType { kGauge, kCounter, kHistogram };

// A metric's series. Samples with the same labels become one, as a repeat would fail the scrape.
struct Family {
    using Values = std::vector<std::string>;  // one for each label

    struct Series {
        double value = 0;  // or a histogram's count
        double sum = 0;
        std::map<double, double> at_most;  // a histogram's counts by finite bound
    };

    double& operator[](const Values& values) { return series[values].value; }

    std::string name;
    std::string help;  // one line, with no backslash
    MetricType type;
    std::vector<std::string> labels;
    std::map<Values, Series> series;
};

class Exposition {
public:
    // `name` gets the prefix verbshare_. A family with no series is left out.
    Family& add(const char* name, std::vector<std::string> labels, const char* help,
                MetricType type = MetricType::kGauge);
    std::string text() const;

private:
    std::deque<Family> families_;  // add() returns references
};

}  // namespace verbshare::plugin
