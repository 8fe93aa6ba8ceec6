#include "tests/model/grant_files.h"

#include "tests/support/checks.h"

namespace verbshare::test {

pb::GrantRecord record_of(const std::vector<std::string>& units) {
    pb::GrantRecord record;
    record.set_resource("rdma/mlx5-" + std::string(kind_name(must(parse_unit(units.at(0))).kind)));
    record.set_pool("mlx5");
    record.mutable_units()->Assign(units.begin(), units.end());
    return record;
}

}  // namespace verbshare::test
