#include <sys/resource.h>

#include <iostream>
#include <map>
#include <string>

#include "benchmarks/node/groups.h"

int main(int argc, char** argv) {
    using namespace verbshare::bench;
    const std::map<std::string, void (*)(bool)> groups{
        {"plugin", measure_plugin},         {"idle", measure_idle},
        {"scale", measure_scale},           {"trouble", measure_trouble},
        {"neighbours", measure_neighbours}, {"dra", measure_dra}};
    const bool quick = argc == 3 && std::string(argv[2]) == "--quick";
    if ((argc != 2 && !quick) || !groups.contains(argv[1])) {
        std::cerr << "usage: node-bench GROUP [--quick]; benchmarks/run calls it\n";
        return 2;
    }
    // Each holder takes two fds.
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    try {
        groups.at(argv[1])(quick);
    } catch (const std::exception& error) {
        std::cerr << "node-bench: " << error.what() << '\n';
        return 1;
    }
}
