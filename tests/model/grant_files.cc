#include "tests/model/grant_files.h"

#include "tests/support/checks.h"

namespace verbshare::test {

Path write_grant(const StateDir& state, const std::vector<std::string>& units, WallTime allocated) {
    pb::GrantRecord record;
    record.set_resource("rdma/mlx5-" + std::string(kind_name(must(parse_unit(units.at(0))).kind)));
    record.set_pool("mlx5");
    record.mutable_units()->Assign(units.begin(), units.end());
    record.set_allocated_unix_nanos(allocated.count());

    const std::string name = random_name();
    must(make_directory(state.drafts() / name, 0755));
    must(replace_file(state.drafts() / name / kGrantRecordFile, encode_state(record), 0444));
    std::filesystem::rename(state.drafts() / name, state.grants() / name);
    return state.grants() / name;
}

Result<Fd> open_record(const Path& grant) {
    return open_file((grant / kGrantRecordFile).c_str(), O_RDONLY);
}

std::vector<Share> shares_of(const std::vector<std::string>& units) {
    return must(parse_shares({units.begin(), units.end()}));
}

}  // namespace verbshare::test
