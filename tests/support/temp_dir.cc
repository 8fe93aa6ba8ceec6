#include "tests/support/temp_dir.h"

#include <sys/statvfs.h>

#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

// Memory where it will do, since some disks take half a minute to delete a simulator's sysfs.
Path scratch_parent() {
    struct statvfs memory {};
    const bool usable = getenv("TMPDIR") == nullptr && statvfs("/dev/shm", &memory) == 0 &&
                        (memory.f_flag & (ST_NOEXEC | ST_RDONLY)) == 0 &&
                        memory.f_bavail * memory.f_frsize >= (1U << 30);
    return usable ? "/dev/shm" : std::filesystem::temp_directory_path();
}

}  // namespace

TempDir::TempDir() : path_(scratch_parent() / ("vs-" + random_name().substr(0, 10))) {
    must(make_directory(path_, 0755));
}

Path TempDir::write(const Path& relative, std::string_view content) const {
    Path file = path_ / relative;
    std::filesystem::create_directories(file.parent_path());
    must(replace_file(file, content, 0644));
    return file;
}

}  // namespace verbshare::test
