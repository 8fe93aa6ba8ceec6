// The input is a config file.
#include "agent/config/config.h"

#include "base/host/printable.h"
#include "tests/fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace verbshare;
    using test::require;
    const LoadedConfig loaded = parse_config(std::string(data, data + size), "config.yaml");
    for (const std::string& error : loaded.errors) {
        require(printable(error) == error, "an error is one printable line");
    }
    if (!loaded.errors.empty()) {
        require(loaded.config.pools.empty(), "a refused config has no pools");
        return 0;
    }

    const std::string whole = format_config(loaded.config, ConfigSyntax::kYaml);
    for (const ConfigSyntax syntax : {ConfigSyntax::kYaml, ConfigSyntax::kJson}) {
        const LoadedConfig again = parse_config(format_config(loaded.config, syntax), "again");
        require(again.errors.empty(), again.errors.empty() ? "" : again.errors.front().c_str());
        require(format_config(again.config, ConfigSyntax::kYaml) == whole,
                "a printed config reads the same");
    }
    return 0;
}
