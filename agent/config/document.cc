#include "agent/config/document.h"

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <sstream>

#include "base/host/printable.h"

namespace verbshare::config {
namespace {

constexpr size_t kChargePerValue = 32;
constexpr int kMaxDocuments = 16;

// Throwing is the only way to stop yaml-cpp's parser.
struct Refusal {
    int line;
    std::string message;
};

int line_of(const YAML::Mark& mark) {
    return std::max(mark.line, 0) + 1;
}

// Replaces each `<<` entry with the entries that it names. The map's own keys win, then earlier
// sources.
void resolve_merges(Node& map) {
    std::vector<NodePtr> sources;
    std::erase_if(map.entries, [&](const Node::Entry& entry) {
        if (entry.key->text != "<<") return false;
        if (entry.value->kind != Node::Kind::kList) sources.push_back(entry.value);
        sources.insert(sources.end(), entry.value->items.begin(), entry.value->items.end());
        return true;
    });
    if (sources.empty()) return;
    std::set<std::string_view> present;
    for (const Node::Entry& entry : map.entries) {
        present.insert(entry.key->text);
    }
    for (const NodePtr& source : sources) {
        if (source->kind != Node::Kind::kMap) {
            throw Refusal{source->line, "<< merges maps only; give it the alias of a map"};
        }
        const size_t first = map.entries.size();
        for (const Node::Entry& entry : source->entries) {
            if (!present.contains(entry.key->text)) map.entries.push_back(entry);
        }
        for (size_t index = first; index < map.entries.size(); ++index) {
            present.insert(map.entries[index].key->text);
        }
    }
}

class TreeBuilder : public YAML::EventHandler {
public:
    NodePtr root() const { return root_ ? root_ : std::make_shared<Node>(); }

    void OnDocumentStart(const YAML::Mark& mark) override {
        // yaml-cpp reports empty documents for ever at some stray characters.
        if (++documents_ > kMaxDocuments) {
            throw Refusal{line_of(mark), "this is not YAML; look for a stray comma or bracket"};
        }
        anchors_.clear();
    }
    void OnDocumentEnd() override {}

    void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
        open(mark, anchor, Node::Kind::kNull);
        close();
    }
    void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  const std::string& value) override {
        open(mark, anchor, Node::Kind::kScalar);
        open_.back().node.text = value;
        charge(mark, value.size());
        close();
    }
    void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
        const auto found = anchors_.find(anchor);
        if (found == anchors_.end()) {
            throw Refusal{line_of(mark), "this alias is inside its own anchor; remove it"};
        }
        charge(mark, found->second.size);
        check_nesting(mark, found->second.height);
        attach(found->second);
    }
    void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                         YAML::EmitterStyle::value /*style*/) override {
        open(mark, anchor, Node::Kind::kList);
    }
    void OnSequenceEnd() override { close(); }
    void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                    YAML::EmitterStyle::value /*style*/) override {
        open(mark, anchor, Node::Kind::kMap);
    }
    void OnMapEnd() override {
        resolve_merges(open_.back().node);
        close();
    }

private:
    struct Unfinished {
        Node node;
        YAML::anchor_t anchor;
        size_t size_before;
        size_t height = 1;
    };
    struct Finished {
        NodePtr node;
        size_t size;
        size_t height;
    };

    void charge(const YAML::Mark& mark, size_t size) {
        size_ += size;
        if (size_ > kMaxExpandedSize) {
            throw Refusal{line_of(mark),
                          fmt::format("with its aliases expanded, the config is larger than {} "
                                      "MiB; use fewer values and aliases",
                                      kMaxExpandedSize >> 20)};
        }
    }

    void check_nesting(const YAML::Mark& mark, size_t height) const {
        if (open_.size() + height > kMaxNesting) {
            throw Refusal{line_of(mark),
                          fmt::format("nested more than {} deep, which no config needs; check the "
                                      "brackets and the indentation",
                                      kMaxNesting)};
        }
    }

    void open(const YAML::Mark& mark, YAML::anchor_t anchor, Node::Kind kind) {
        check_nesting(mark, 1);
        open_.push_back({{.kind = kind, .line = line_of(mark)}, anchor, size_});
        charge(mark, kChargePerValue);
    }

    void close() {
        Unfinished last = std::move(open_.back());
        open_.pop_back();
        const Finished finished{std::make_shared<Node>(std::move(last.node)),
                                size_ - last.size_before, last.height};
        if (last.anchor != YAML::NullAnchor) anchors_[last.anchor] = finished;
        attach(finished);
    }

    void attach(const Finished& child) {
        if (open_.empty()) return set_root(child.node);
        open_.back().height = std::max(open_.back().height, child.height + 1);
        Node& parent = open_.back().node;
        if (parent.kind == Node::Kind::kList) {
            parent.items.push_back(child.node);
        } else if (parent.entries.empty() || parent.entries.back().value) {
            parent.entries.push_back({child.node, nullptr});
        } else {
            parent.entries.back().value = child.node;
        }
    }

    void set_root(const NodePtr& node) {
        if (node->kind == Node::Kind::kNull) return;
        if (root_) {
            throw Refusal{node->line,
                          "a second YAML document starts here; remove the --- above it, or check "
                          "the indentation of the first line"};
        }
        root_ = node;
    }

    std::vector<Unfinished> open_;
    std::map<YAML::anchor_t, Finished> anchors_;
    NodePtr root_;
    size_t size_ = 0;
    int documents_ = 0;
};

// Causes that a reader cannot see, or takes for right.
std::optional<Document> unobvious_cause(std::string_view text, int last_line) {
    const bool json = text.starts_with('{');
    std::istringstream lines{std::string(text)};
    std::string line;
    for (int number = 1; number <= last_line && std::getline(lines, line); ++number) {
        line.erase(std::min(line.find('#'), line.size()));
        const size_t start = line.find_first_not_of(" \t\r");
        if (!json && start != std::string::npos && line.find('\t') < start) {
            return Document{nullptr, number, "indented with a tab, which YAML forbids; use spaces"};
        }
        const std::string_view words = std::string_view(line).substr(std::min(start, line.size()));
        if (words.starts_with("```")) {
            return Document{nullptr, number, "a Markdown fence; keep only what is inside it"};
        }
        if (words.starts_with("//") || words.starts_with("/*")) {
            return Document{nullptr, number, "a comment starts with #, in a JSON config too"};
        }
        if (line.find("\u00a0") != std::string::npos) {
            return Document{nullptr, number, "has a no-break space; type a plain one"};
        }
    }
    return std::nullopt;
}

Document syntax_error(std::string_view text, const YAML::Exception& error) {
    const int line = line_of(error.mark);
    if (auto refusal = unobvious_cause(text, line)) return *refusal;
    // yaml-cpp quotes the offending bytes as they are.
    const std::string cause = printable(error.msg.substr(0, 120));
    return {nullptr, line,
            fmt::format("not valid YAML ({}); check the indentation, quotes and brackets here and "
                        "just above",
                        cause)};
}

}  // namespace

Document parse_document(std::string_view text) {
    // YAML allows a bare CR to end lines. To yaml-cpp, a first comment would be the whole file.
    std::string lines(text);
    if (lines.find('\n') == std::string::npos) std::ranges::replace(lines, '\r', '\n');
    std::istringstream stream(lines);
    TreeBuilder builder;
    try {
        YAML::Parser parser(stream);
        while (parser.HandleNextDocument(builder)) {
        }
    } catch (const Refusal& refusal) {
        return {nullptr, refusal.line, refusal.message};
    } catch (const YAML::Exception& error) {
        return syntax_error(lines, error);
    }
    return {builder.root()};
}

}  // namespace verbshare::config
