#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "agent/config/field.h"

namespace verbshare::config {
namespace {

constexpr size_t kMaxNesting = 16;
// In bytes of text, with a charge for each value.
constexpr size_t kMaxExpandedSize = 2 << 20;
constexpr size_t kChargePerValue = 32;

using YAML::anchor_t;
using YAML::Mark;

[[noreturn]] void refuse_at(const Mark& mark, std::string_view cause, std::string_view fix) {
    throw YAML::Exception(mark, fail(EINVAL, cause).with_fix(fix).message.c_str());
}

// A first pass. yaml-cpp's own tree may hold cycles, and has no limit on what aliases expand to.
class Limits : public YAML::EventHandler {
    using Text = const std::string&;
    using Style = YAML::EmitterStyle::value;
    struct Extent {
        size_t size = kChargePerValue;
        size_t height = 1;
    };

    void OnDocumentStart(const Mark& mark) override {
        // yaml-cpp reports empty documents for ever at some stray characters.
        if (std::exchange(document_start_, mark.pos) == mark.pos)
            refuse_at(mark, "this is not YAML", "look for a stray comma or bracket");
        anchors_.clear();
    }
    void OnDocumentEnd() override {}
    void OnNull(const Mark& mark, anchor_t anchor) override { OnScalar(mark, "", anchor, ""); }
    void OnScalar(const Mark& mark, Text, anchor_t anchor, Text value) override {
        open(mark, anchor, {kChargePerValue + value.size()});
        close();
    }
    void OnAlias(const Mark& mark, anchor_t anchor) override {
        if (!anchors_.contains(anchor))
            refuse_at(mark, "this alias is inside its own anchor", "remove it");
        open(mark, YAML::NullAnchor, anchors_.at(anchor));
        close();
    }
    void OnSequenceStart(const Mark& at, Text, anchor_t name, Style) override {
        open(at, name, {});
    }
    void OnSequenceEnd() override { close(); }
    void OnMapStart(const Mark& at, Text, anchor_t name, Style) override { open(at, name, {}); }
    void OnMapEnd() override { close(); }

    void open(const Mark& mark, anchor_t anchor, Extent extent) {
        if (open_.size() + extent.height > kMaxNesting) {
            refuse_at(mark,
                      fmt::format("nested more than {} deep, which no config needs", kMaxNesting),
                      "check the brackets and the indentation");
        }
        total_ += extent.size;
        if (total_ > kMaxExpandedSize) {
            refuse_at(mark,
                      fmt::format("with its aliases expanded, the config is larger than {} MiB",
                                  kMaxExpandedSize >> 20),
                      "use fewer values and aliases");
        }
        open_.emplace_back(anchor, extent);
    }

    void close() {
        const auto [anchor, extent] = open_.back();
        open_.pop_back();
        anchors_[anchor] = extent;
        if (open_.empty()) return;
        Extent& parent = open_.back().second;
        parent = {parent.size + extent.size, std::max(parent.height, extent.height + 1)};
    }

    std::vector<std::pair<anchor_t, Extent>> open_;
    std::map<anchor_t, Extent> anchors_;
    size_t total_ = 0;
    int document_start_ = -1;
};

// First come the causes that a reader cannot see, or takes for right.
[[noreturn]] void explain_syntax(const std::string& text, const YAML::ParserException& error) {
    std::istringstream lines(text);
    std::string line;
    for (Mark at; at.line <= error.mark.line && std::getline(lines, line); ++at.line) {
        line.erase(std::min(line.find('#'), line.size()));
        const size_t start = line.find_first_not_of(" \t\r");
        if (start == std::string::npos) continue;
        if (!text.starts_with('{') && line.find('\t') < start) {
            refuse_at(at, "indented with a tab, which YAML forbids", "use spaces");
        }
        line.erase(0, start);
        if (line.starts_with("```"))
            refuse_at(at, "a Markdown fence", "keep only what is inside it");
        if (line.starts_with("//") || line.starts_with("/*")) {
            refuse_at(at, "a comment starts with #, in a JSON config too", "");
        }
        if (line.find("\u00a0") != std::string::npos)
            refuse_at(at, "has a no-break space", "type a plain one");
    }
    refuse_at(error.mark, fmt::format("not valid YAML ({})", error.msg.substr(0, 120)),
              "check the indentation, quotes and brackets here and just above");
}

}  // namespace

std::vector<YAML::Node> load_documents(std::string text) {
    // YAML allows a bare CR to end lines. To yaml-cpp, a first comment would be the whole file.
    if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
    try {
        std::istringstream stream(text);
        YAML::Parser parser(stream);
        for (Limits limits; parser.HandleNextDocument(limits);) {
        }
    } catch (const YAML::ParserException& error) {
        explain_syntax(text, error);
    }
    return YAML::LoadAll(text);
}

YAML::Node load_document(std::string text) {
    std::optional<YAML::Node> root;
    for (const YAML::Node& document : load_documents(std::move(text))) {
        if (document.IsNull()) continue;
        if (root) {
            refuse_at(document.Mark(), "a second YAML document starts here",
                      "remove the --- above it, or check the indentation of the first line");
        }
        root.emplace(document);
    }
    return root.value_or(YAML::Node());
}

}  // namespace verbshare::config
