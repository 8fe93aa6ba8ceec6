#include <charconv>
#include <iostream>
#include <sstream>

#include "base/host/command_line.h"
#include "tests/kubelet/pods.h"

namespace verbshare::test {
namespace {

constexpr const char* kHelp =
    R"(A stand-in kubelet, with DIR/device-plugins and DIR/pod-resources/kubelet.sock.
It reads commands from stdin, and answers each with a line that starts with ok or error:

  await RESOURCE            wait for a healthy device; prints how many there are
  run POD RESOURCE=N...     admit a pod of one container and call PreStartContainer; prints
                            the IDs, and links the grants into DIR/pods/POD
  delete POD                free its IDs
  restart                   restart the kubelet)";

class Session {
public:
    explicit Session(const Path& root) : root_(root), kubelet_(root), pods_(kubelet_) {}

    Result<std::string> execute(const std::string& line) {
        std::istringstream words(line);
        std::string command;
        std::string name;
        words >> command >> name;
        if (command == "await") return await(name);
        if (command == "run") return run(name, words);
        if (command == "delete") {
            pods_.remove(name);
        } else if (command == "restart") {
            kubelet_.stop();
            kubelet_.start();
        } else {
            return fail(EINVAL, "no command '", command, "'; see --help");
        }
        return std::string();
    }

private:
    Result<std::string> await(const std::string& resource) {
        const auto listed =
            kubelet_.await(resource, [](const Advertised& now) { return !now.healthy().empty(); });
        if (!listed) return listed.error();
        return std::to_string(listed->healthy().size());
    }

    Result<std::string> run(const std::string& name, std::istream& limits) {
        if (name.empty() || name.find_first_of("/.") != std::string::npos) {
            return fail(EINVAL, "a pod needs a name with no '/' or '.'");
        }
        Container container;
        for (std::string limit; limits >> limit;) {
            const size_t equals = std::min(limit.find('='), limit.size() - 1);
            int count = 0;
            std::from_chars(limit.data() + equals + 1, limit.data() + limit.size(), count);
            if (count <= 0) return fail(EINVAL, "'", limit, "' is not RESOURCE=N");
            container.limits.emplace_back(limit.substr(0, equals), count);
        }
        auto pod = pods_.admit({name, {container}});
        if (!pod) return pod.error();
        if (auto started = pods_.start(pod->containers[0]); !started) return started.error();
        enter(pod->containers[0], root_ / "pods" / name);
        std::string all;
        for (auto& [resource, ids] : pod->containers[0].ids) {
            std::ranges::sort(ids);
            for (const std::string& id : ids) {
                all += (all.empty() ? "" : " ") + id;
            }
        }
        return all;
    }

    Path root_;
    Kubelet kubelet_;
    Pods pods_;
};

}  // namespace
}  // namespace verbshare::test

int main(int argc, char** argv) {
    using namespace verbshare;
    std::string root;
    CLI::App app(test::kHelp, "stand-in-kubelet");
    app.add_option("--dir", root, "Where to make its directories")->type_name("DIR")->required();
    if (const auto status = parse_command_line(app, argc, argv)) return *status;
    try {
        test::Session session(std::filesystem::absolute(root));
        std::cout << "ok listening" << std::endl;
        for (std::string line; std::getline(std::cin, line);) {
            const auto answer = session.execute(line);
            std::cout << (answer ? "ok " + *answer
                                 : std::string("error ") + answer.error().message.c_str())
                      << std::endl;
        }
    } catch (const std::exception& error) {
        std::cerr << "stand-in-kubelet: " << error.what() << '\n';
        return kExitFailure;
    }
}
