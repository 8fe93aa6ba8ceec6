#include <thread>

#include "benchmarks/node/groups.h"
#include "benchmarks/node/measure.h"
#include "tests/system/kube/dra_node.h"

namespace verbshare::bench {
namespace {

using namespace std::chrono_literals;
using test::must;

// The first NIC's pool is the driver's, and the second's the plugin's.
class BothApis : public test::DraNode {
public:
    BothApis() {
        boot({.nics = {"--devices", "2", "--uars", "4096", "--vars", "64"}, .config = R"(pools:
- {resourceName: claimed, api: dra, threadDomains: 512, vars: 50,
   selectors: {pciAddresses: ["0000:00:10.0"]}}
- {resourceName: mlx5, threadDomains: 512, vars: 50})"});
        start_driver();
        if (!api.server.says("watching")) throw std::runtime_error(driver->process.output());
        for (const std::string& resource : {test::kTd, test::kVar}) {
            unused_[resource] = kubelet.advertised(resource).healthy();
        }
    }

    // A claim whose UID is not the server's is refused right after the API call, and a Prepare of
    // no claim is the round trip alone. Their difference is the API call, as the driver makes it.
    void time_one_pod(int tds, int vars) {
        const test::dra::Claim claim =
            add_claim("claim-" + std::to_string(whole_.size()), {{.tds = tds, .vars = vars}});
        test::dra::Claim replaced = claim;
        replaced.set_uid("replaced");
        time(whole_, [&] { must(driver->kubelet.prepare(claim)); });
        time(refused_, [&] { must(driver->kubelet.prepare_all({replaced})); });
        time(empty_, [&] { must(driver->kubelet.prepare_all({})); });

        std::map<std::string, test::Ids> ids;
        for (const auto& [resource, count] : {std::pair(test::kTd, tds), {test::kVar, vars}}) {
            for (int left = count; left > 0; --left) {
                ids[resource].push_back(unused_[resource].back());
                unused_[resource].pop_back();
            }
        }
        time(plugin_, [&] {
            for (const auto& [resource, units] : ids) {
                must(kubelet.allocate(resource, units));
            }
            for (const auto& [resource, units] : ids) {
                must(kubelet.pre_start(resource, units));
            }
        });
    }

    double api_call() const { return median(refused_) - median(empty_); }
    void add_to(Row& row) const {
        row.samples.push_back(median(whole_) - api_call());
        row.baseline_samples.push_back(median(plugin_));
    }

    int writes() const {
        return api.count("\nPOST ") + api.count("\nPATCH ") + api.count("\nDELETE ");
    }

private:
    // The pause lets the daemons finish what follows from the call before.
    static void time(Samples& samples, const std::function<void()>& call) {
        std::this_thread::sleep_for(10ms);
        samples.push_back(time_of(call));
    }

    std::map<std::string, test::Ids> unused_;
    Samples whole_, refused_, empty_, plugin_;
};

}  // namespace

void measure_dra(bool quick) {
    constexpr const char* kPlugin = "Allocate and PreStart";
    const int pods = quick ? 2 : 50;
    const auto window = quick ? 1s : 60s;
    const std::string with_claims = " with " + std::to_string(pods) + " claims prepared";
    Row small{"prepare", "Prepare apart from its API call, p50, 2 TD units", "us", kPlugin, 2};
    Row large{"prepare-var", "The same with 8 TD units and a VAR", "us", kPlugin, 2};
    Row call{"prepare-api", "That API call, to a mock on this machine", "us"};
    Row resident{"dra-memory", "Resident memory of the driver" + with_claims, "KiB", "limit", 1};
    Row writes{"dra-writes", "API writes of that node while idle", "writes", "limit", 1};
    Row idle{"dra-idle", "Idle CPU of the driver over " + std::to_string(window / 1s) + " s", "us",
             "the plugin"};

    std::unique_ptr<BothApis> node;
    for (int repeat = 0; repeat < (quick ? 2 : 14); ++repeat) {
        const bool is_large = repeat % 2 == 1;
        node.reset();
        node = std::make_unique<BothApis>();
        for (int pod = 0; pod < pods; ++pod) {
            node->time_one_pod(is_large ? 8 : 2, is_large ? 1 : 0);
        }
        node->add_to(is_large ? large : small);
        call.samples.push_back(node->api_call());
        resident.samples.push_back(memory_kib({node->driver->process.pid()}, "Rss"));
        resident.baseline_samples.push_back(25 << 10);
    }

    const auto driver_cpu = [&] { return cpu_microseconds({node->driver->process.pid()}); };
    const auto plugin_cpu = [&] { return cpu_microseconds({node->plugin->pid()}); };
    if (!node->driver->process.says("condition set status=False"))
        throw std::runtime_error(node->driver->process.output());
    std::this_thread::sleep_for(window / 10);  // for the work of starting to end
    const int writes_before = node->writes();
    const double driver_before = driver_cpu();
    const double plugin_before = plugin_cpu();
    std::this_thread::sleep_for(window);
    idle.samples = {driver_cpu() - driver_before};
    idle.baseline_samples = {plugin_cpu() - plugin_before};
    writes.samples.push_back(node->writes() - writes_before);
    writes.baseline_samples = {0};
    for (const Row* row : {&small, &large, &call, &resident, &writes, &idle}) {
        row->print();
    }
}

}  // namespace verbshare::bench
