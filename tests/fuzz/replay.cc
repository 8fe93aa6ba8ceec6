// Runs a fuzz target once on each file of a directory, where there is no libFuzzer.
#include <filesystem>
#include <fstream>
#include <vector>

#include "tests/fuzz/target.h"

int main(int argc, char** argv) {
    using verbshare::test::require;
    require(argc == 2, "the one argument is a directory of inputs");
    size_t count = 0;
    for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
        fprintf(stderr, "%s\n", entry.path().c_str());
        std::ifstream file(entry.path(), std::ios::binary);
        require(file.is_open(), "the input can be read");
        const std::vector<uint8_t> input(std::istreambuf_iterator<char>(file), {});
        LLVMFuzzerTestOneInput(input.data(), input.size());
        ++count;
    }
    require(count > 0, "the directory has an input");
}
