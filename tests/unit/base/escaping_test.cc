// The host's escapers and the pod's, judged by protobuf's JSON reader and its check of UTF-8.
#include <gmock/gmock.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <random>

#include "base/host/printable.h"
#include "base/utf8.h"
#include "native/launcher/json.h"
#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

std::string host_json(const std::string& text) {
    return R"({"text":)" + json_string(text) + "}\n";
}

std::string pod_json(const std::string& text) {
    std::array<char, 1024> bytes{};
    FILE* out = fmemopen(bytes.data(), bytes.size(), "w");
    launcher::Json(out).text("text", text);
    fclose(out);
    return bytes.data();
}

std::string read_back(const std::string& json) {
    google::protobuf::Struct object;
    if (!google::protobuf::util::JsonStringToMessage(json, &object).ok()) {
        throw std::runtime_error("not JSON: " + printable(json));
    }
    return object.fields().at("text").string_value();
}

bool has_control(std::string_view text) {
    return std::ranges::any_of(text, [](unsigned char byte) { return byte < ' '; }) ||
           text.find("\u009b") != std::string_view::npos;
}

const std::vector<std::string> kCharacters{
    "a",  " ",  "\"", "\\",   "x",    "{}",     "%s",     "é",      "語",     "😀",
    "\n", "\r", "\t", "\x1b", "\x7f", "\u0085", "\u009b", "\u2028", "\ufeff", {'\0'}};
// Lone, cut short, overlong (a quote and a newline), a surrogate, and past U+10FFFF.
const std::vector<std::string> kStrayBytes{
    "\xff",     "\x9b",         "\xc3",         "\xe8\xaa",         "\xf0\x9f\x98",
    "\xc0\xa2", "\xe0\x80\x8a", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xf8\x90\x80\x80"};

std::string random_text(std::mt19937& random, bool with_stray_bytes) {
    std::string text;
    for (size_t left = random() % 12; left > 0; --left) {
        const auto& pieces = with_stray_bytes && random() % 3 == 0 ? kStrayBytes : kCharacters;
        text += pieces[random() % pieces.size()];
    }
    return text;
}

TEST(Escaping, LettersOfEveryScriptStayAsTheyAre) {
    EXPECT_EQ(printable("é 語 😀 \"a\\b\""), "é 語 😀 \"a\\b\"");
    EXPECT_EQ(in_quotes("é \"a\\b\""), R"("é \"a\\b\"")");
    EXPECT_EQ(host_json("é 語 😀"), "{\"text\":\"é 語 😀\"}\n");
    EXPECT_EQ(pod_json("é 語 😀"), "{\"text\":\"é 語 😀\"}\n");
}

TEST(Escaping, WhatATerminalWouldObeyOrHideIsSpelledOut) {
    EXPECT_EQ(printable("\x1b[2J\n\x7f\u009b\u2028\xff"), R"(\x1b[2J\n\x7f\x9b\u2028\xff)");
    EXPECT_EQ(printable("\xe8\xaa then é"), R"(\xe8\xaa then é)");
}

TEST(Escaping, StrayBytesAreNoCharacters) {
    for (std::string_view text : kStrayBytes) {
        while (!text.empty()) {
            EXPECT_FALSE(take_character(text).code);
        }
    }
}

TEST(EscapingProperty, AnyUtf8ReadsBackFromJson) {
    std::mt19937 random(seed());
    for (int round = 0; round < rounds(300, 100000); ++round) {
        const std::string text = random_text(random, false);
        ASSERT_EQ(read_back(host_json(text)), text);
        ASSERT_EQ(read_back(pod_json(text)), text);
    }
}

TEST(EscapingProperty, AnyBytesBecomeOneLineOfUtf8ThatKeepsItsEnd) {
    std::mt19937 random(seed());
    for (int round = 0; round < rounds(300, 100000); ++round) {
        const std::string text = random_text(random, true) + "é";
        for (const std::string& line : {host_json(text), pod_json(text)}) {
            ASSERT_FALSE(has_control(line.substr(0, line.size() - 1))) << printable(line);
            ASSERT_THAT(read_back(line), testing::EndsWith("é"));
        }
        const std::string shown = printable(text);
        ASSERT_FALSE(has_control(shown));
        ASSERT_THAT(shown, testing::EndsWith("é"));
        ASSERT_EQ(read_back(host_json(shown)), shown);
        ASSERT_EQ(printable(shown), shown);
    }
}

}  // namespace
}  // namespace verbshare::test
