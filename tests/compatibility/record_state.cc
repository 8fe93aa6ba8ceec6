// record-state FOLDER writes FOLDER/state as this release would leave it, from FOLDER/config.yaml:
// two devices of which the second is paused, and a started container's grants on the first.
#include <iostream>

#include "proto/grant_writer.h"
#include "tests/support/checks.h"
#include "tests/support/node.h"

namespace verbshare::test {
namespace {

void record(const Path& folder) {
    const Path fixture = folder / "state";
    if (exists(fixture)) throw std::runtime_error(fixture.native() + " is frozen already");
    Node node(
        {.nics = {"--devices", "2"}, .config = must(read_file(folder / "config.yaml", 1 << 20))});
    pb::Request pause;
    pause.mutable_pause()->set_device("mlx5_1");
    pause.mutable_pause()->set_paused(true);
    must(node.call(pause));

    const pb::Inventory inventory = node.inventory();
    GrantWriter writer(node.state());
    for (const pb::Resource& resource : inventory.resources()) {
        const auto units = resource.kind() == pb::UNIT_KIND_TD ? node.units(resource.kind(), 1, 2)
                                                               : node.units(resource.kind(), 0, 1);
        pb::GrantRecord grant;
        grant.set_resource(resource.name());
        grant.set_pool(resource.pool());
        grant.set_pod_files(inventory.pod_files());
        grant.mutable_units()->Assign(units.begin(), units.end());
        must(writer.write(grant));
        must(node.start(units));
    }
    node.agent().stop(SIGTERM);

    // The rest is sockets, locks and copies of programs.
    create_directories(fixture);
    copy(node.state().inventory(), fixture);
    copy(node.state().grants(), fixture / "grants", std::filesystem::copy_options::recursive);
}

}  // namespace
}  // namespace verbshare::test

int main(int argc, char** argv) try {
    if (argc != 2) throw std::runtime_error("give the release's folder");
    verbshare::test::record(argv[1]);
} catch (const std::exception& error) {
    std::cerr << "record-state: " << error.what() << '\n';
    return 1;
}
