#include "agent/state/selinux.h"

#include <sys/xattr.h>

#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare::test {
namespace {

std::string label_of(const Path& path) {
    std::array<char, 256> label{};
    lgetxattr(path.c_str(), "security.selinux", label.data(), label.size() - 1);
    return label.data();
}

// Without SELinux the kernel lets root store any label, which is all that this can check.
TEST(SelinuxLabels, GoOnALabelledTreeAndThroughNoLink) {
    const TempDir directory;
    const Path tree = directory / "tree";
    must(make_directory(tree, 0755));
    must(make_directory(tree / "lib", 0755));
    must(make_directory(directory / "outside", 0755));
    must(replace_file(tree / "lib/file", "", 0444));
    must(replace_file(directory / "outside/file", "", 0444));
    std::filesystem::create_symlink(directory / "outside", tree / "link");
    if (!label_of(tree).empty()) GTEST_SKIP() << "this machine has SELinux's own labels";
    label_for_containers(tree);
    EXPECT_EQ(label_of(tree / "lib/file"), "");

    const std::string_view host = "system_u:object_r:var_lib_t:s0";
    if (setxattr(tree.c_str(), "security.selinux", host.data(), host.size(), 0) != 0)
        GTEST_SKIP() << "cannot store a label: " << describe_errno(errno);
    label_for_containers(tree);
    for (const Path& path : {tree, tree / "lib", tree / "lib/file", tree / "link"}) {
        EXPECT_EQ(label_of(path), "system_u:object_r:container_file_t:s0") << path;
    }
    EXPECT_EQ(label_of(directory / "outside/file"), "");
}

}  // namespace
}  // namespace verbshare::test
