// A user's folder with an environment of its own, and a hub with one model.
#pragma once

#include <gmock/gmock.h>

#include <m3d/error.hpp>

#include "server.hpp"
#include "tests/support/files.hpp"
#include "tests/support/program.hpp"

namespace m3d::test {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// The digests come from `seq 0 19999 | sha256sum` and the like, and from `git hash-object`.
inline std::string numbers() {
  std::string text;
  for (int i = 0; i < 20000; ++i) text += concat(i, "\n");
  return text;
}
constexpr const char* numbers_md5 = "714559600de699b5120b1fc3f773ace5";
constexpr const char* numbers_sha1 = "ba2e44edd3bf38691e83528903fca1d7d5e87ea0";
constexpr const char* numbers_sha256 = "9f9b293cb7c2f95697d757b44ef7f4b2047ee102b065e9a5b52a9df53d219e7c";
constexpr const char* words = "[UNK]\nhello\nworld\n";
constexpr const char* words_tag = "\"5f1308069a3c4624f8b534c8f009fd43f4bae5ce\"";

class Fetch : public ::testing::Test {
 protected:
  Fetch() {
    for (const char* name :
         {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY", "HF_TOKEN",
          "HF_HUB_OFFLINE", "M3D_OFFLINE", "M3D_FETCH_RETRIES", "M3D_FETCH_TIMEOUT", "M3D_WIKIMEDIA_CONTACT",
          "TRANSFORMERS_OFFLINE", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_PROFILE",
          "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
      environment_[name] = "";
    }
    environment_["HF_HOME"] = folder_ / "hf";
  }

  Outcome run(std::vector<std::string> arguments, const std::string& input = "") const {
    return run_m3d({std::move(arguments), folder_.path(), environment_, input});
  }
  Outcome fetch(const std::string& source, const std::string& checksum = "") const {
    return checksum.empty() ? run({"data", "fetch", source})
                            : run({"data", "fetch", source, "--checksum", checksum});
  }
  static std::filesystem::path path_of(const Outcome& outcome) {
    return outcome.out.substr(0, outcome.out.find('\n'));
  }
  static ::testing::AssertionResult holds(const Outcome& outcome, const std::string& contents) {
    if (outcome.status == 0 && read_file(path_of(outcome)) == contents) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.out << outcome.err;
  }
  static void expect_error(const Outcome& outcome, int status, const std::string& text) {
    EXPECT_EQ(outcome.status, status) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr(text));
    EXPECT_EQ(outcome.out, "");
  }

  TempDir folder_;
  std::map<std::string, std::string> environment_;
  const std::string body_ = numbers();
};

class Hub : public Fetch {
 protected:
  Hub() {
    environment_["HF_ENDPOINT"] = hub_.url("/");
    environment_["HF_TOKEN"] = "hf_hush\n";
    replies_["main/vocab.txt"] = {
        307, "", {{"Location", "/own/model/resolve/moved"}, {"X-Linked-Etag", words_tag}}};
    replies_["moved"] = {200, words};
    replies_["main/config.json"] = {200, "{}"};
    replies_["main/model.safetensors.index.json"] = {
        200, R"({"weight_map": {"a": "1.safetensors", "b": "1.safetensors"}})"};
    replies_["main/1.safetensors"] = {
        302, "", {{"Location", storage_.url("/blob")}, {"X-Linked-Etag", concat('"', numbers_sha256, '"')}}};
  }

  Reply reply_to(const HttpRequest& request) const {
    const std::string prefix = "/own/model/resolve/";
    if (replies_.contains(request.target)) return replies_.at(request.target);
    if (!request.target.starts_with(prefix)) return {401};
    const auto found = replies_.find(request.target.substr(prefix.size()));
    return found != replies_.end() ? found->second : Reply{404};
  }

  std::map<std::string, Reply> replies_;
  std::string stored_ = body_;
  const Server storage_{[this](auto& request, auto) {
    return serve(request, stored_, concat('"', std::string(64, '0'), '"'));
  }};
  const Server hub_{[this](auto& request, auto) { return reply_to(request); }};
};

}  // namespace m3d::test
