#include "tests/system/ctl/operator.h"

namespace verbshare::test {
namespace {

// The script gets verbsharectl as $0, and the directory as $1.
Outcome run_migrate_script(const TempDir& files, const std::string& script) {
    return run({"sh", "-c", "cd \"$1\" && " + script, program("verbsharectl"), files.path()});
}

TEST(CtlMigrate, OnlyTheValuesGoToStandardOutput) {
    const TempDir files;
    files.write("old", R"({"periodicUpdateInterval": 300,
        "configList": [{"resourceName": "a", "rdmaHcaMax": 63, "devices": ["ib0"]}]})");
    const Outcome values = run_migrate_script(files, R"("$0" migrate old 2>notes)");
    EXPECT_EQ(values.status, 0);
    EXPECT_THAT(values.output, testing::StartsWith("config:\n  pools:\n"));
    const std::string notes = must(read_file(files / "notes", 4096));
    EXPECT_THAT(notes, testing::HasSubstr("note: old: periodicUpdateInterval (line 1): left out"));
    EXPECT_THAT(notes, testing::HasSubstr("umad"));
    EXPECT_EQ(run_migrate_script(files, R"(cat old | "$0" migrate - 2>notes)").output,
              values.output);
}

TEST(CtlMigrate, AFileThatIsMissingEndlessOrWrongIsRefused) {
    const TempDir files;
    EXPECT_THAT(run_migrate_script(files, R"("$0" migrate none)"), exits(1, "none: No such file"));
    EXPECT_THAT(run_migrate_script(files, R"(yes | "$0" migrate -)"),
                exits(1, "standard input: larger than 256 KiB"));
    EXPECT_THAT(run_migrate_script(files, R"(echo 'pools: []' | "$0" migrate -)"),
                exits(1, "has no configList"));
    EXPECT_THAT(run_migrate_script(files, R"("$0" migrate)"), exits(2, "file"));
}

}  // namespace
}  // namespace verbshare::test
