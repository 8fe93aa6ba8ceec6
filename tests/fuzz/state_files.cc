// The input is read as a whole state file. It is also given a sound header and checksum, and then
// taken as far as the daemons take a grant's record and an inventory.
#include <endian.h>
#include <zlib.h>

#include <set>

#include "agent/grants/holds.h"
#include "agent/grants/runs.h"
#include "plugin/allocation/inventory.h"
#include "plugin/kubelet/messages.h"
#include "proto/container_edits.h"
#include "proto/state_dir.h"
#include "tests/fuzz/target.h"

namespace verbshare::test {
namespace {

std::string with_header(std::string_view body) {
    const uint32_t checksum = crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size());
    const std::array<uint32_t, 3> numbers{htole32(kStateFormat), htole32(body.size()),
                                          htole32(checksum)};
    return std::string("VSST")
        .append(reinterpret_cast<const char*>(numbers.data()), sizeof numbers)
        .append(body);
}

// One directory for every input, because making files would take most of the time.
class GrantDirectory {
public:
    GrantDirectory() {
        require(!!make_directory(path_, 0700), "the directory is made");
        record_.reset(open((path_ / kGrantRecordFile).c_str(), O_RDWR | O_CREAT, 0600));
    }
    ~GrantDirectory() { remove_tree(path_); }

    Result<GrantPtr> load(std::string_view bytes) const {
        require(pwrite(record_.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes) &&
                    ftruncate(record_.get(), std::ssize(bytes)) == 0,
                "the record is written");
        return load_grant(path_, "");
    }

private:
    Path path_ = std::filesystem::temp_directory_path() / ("vs-fuzz-" + random_name());
    Fd record_;
};

void use_grant(const GrantPtr& grant) {
    for (const Share& share : grant->shares) {
        require(!share.units.empty() && share.units == as_set(share.units),
                "a share's units are a set");
        require(share.address.find('/') == std::string::npos && !share.address.starts_with('.'),
                "an address cannot leave a directory");
        require(held_leases(*grant, share.address)->empty(), "a new grant has no hold");
    }
}

void read_grant(const std::string& bytes) {
    static const GrantDirectory directory;
    const auto grant = directory.load(bytes);
    if (grant) return use_grant(*grant);
    require(grant.code() == EBADMSG, "a bad record is set aside, not tried again");
}

// As the plugin does for ListAndWatch and Allocate.
void use_resource(const pb::Inventory& inventory, const pb::Resource& resource) {
    require(plugin::find_resource(inventory, resource.name()) == &resource, "names are unique");
    plugin::find_sibling(inventory, resource);
    plugin::Ids ids;
    uint64_t total = 0;
    for (const pb::Offer& offer : resource.offers()) {
        total += offer.units();
        if (offer.units() > 0)
            ids.Add(unit_id(offer.address(), resource.kind(), offer.units() - 1));
    }
    if (total <= 64) {
        require(
            std::cmp_equal(plugin::list_units(inventory, resource.name()).devices_size(), total),
            "every unit is listed");
    }
    if (ids.empty()) return;
    const auto units = plugin::parse_listed_units(ids, resource);
    require(!!units, "a listed unit can be allocated");
    const auto edits = container_edits(resource, *units, "/grant", "");
    require(Path(edits.mounts(0).container_path()).lexically_normal().parent_path() ==
                "/run/verbshare/grants",
            "a grant is mounted in the directory of grants");
    const auto check_node = [](const auto& node) {
        require(Path(node.container_path()).lexically_normal().parent_path() == "/dev/infiniband",
                "a node is in /dev/infiniband");
    };
    std::ranges::for_each(edits.devices(), check_node);
    // The stand-ins follow the grant and the pool's own mounts.
    std::for_each(edits.mounts().begin() + 1 + resource.mounts_size(), edits.mounts().end(),
                  check_node);
}

void read_inventory(const std::string& bytes) {
    pb::Inventory inventory;
    if (const auto decoded = decode_state(bytes, inventory); !decoded) {
        return require(decoded.code() == EBADMSG, "a bad inventory is EBADMSG");
    }
    if (!plugin::check_inventory(inventory)) return;
    for (const pb::Resource& resource : inventory.resources()) {
        use_resource(inventory, resource);
    }
    pb::RunRequest request;
    request.set_td_units(3);
    request.set_var_units(1);
    if (const auto records = plan_run(inventory, request)) {
        require(records->size() == 2 && records->at(0).units_size() == 3 &&
                    records->at(1).units_size() == 1 && parse_shares(records->at(0)),
                "a run gets what it asks for");
    }
}

}  // namespace
}  // namespace verbshare::test

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace verbshare::test;
    const google::protobuf::LogSilencer quiet;
    const std::string input(data, data + size);
    for (const std::string& file : {input, with_header(input)}) {
        read_grant(file);
        read_inventory(file);
    }
    return 0;
}
