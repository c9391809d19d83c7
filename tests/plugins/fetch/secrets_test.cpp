// No password or signature of a URL is stored or printed, and a new one changes nothing.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <iomanip>
#include <sstream>

#include "fixtures.hpp"

namespace m3d::test {
namespace {

namespace fs = std::filesystem;

/// Every secret here holds "hush".
class Secrets : public Fetch {
 protected:
  std::string signed_url(const std::string& path, const std::string& secret) const {
    return server_
        .url(concat(path, path.find('?') == std::string::npos ? "?" : "&", "X-Amz-Date=", secret,
                    "&X-Amz-Signature=", secret))
        .insert(7, concat("hush:", secret, "@"));
  }

  void configure(const std::string& data, int steps) const {
    folder_.write("train.toml",
                  concat("[run]\nloggers = ['console', 'jsonl', 'tensorboard']\n",
                         "[model]\nlayers = 1\nhidden = 8\nheads = 1\n[train]\nbatch = 2\nsteps = ", steps,
                         "\n[data]\nseq_len = 8\n", data, "\n"));
  }
  std::string path_key(const std::string& path, const std::string& secret) const {
    return concat("path = '", signed_url(path, secret), "'");
  }

  /// All that the command printed.
  std::string quietly(const std::vector<std::string>& arguments, int status = 0) const {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, status) << outcome.err;
    EXPECT_THAT(outcome.out + outcome.err, Not(HasSubstr("hush")));
    return outcome.out + outcome.err;
  }
  std::string train(const std::string& data, int steps, int status = 0) const {
    configure(data, steps);
    return quietly({"run", "train.toml"}, status);
  }

  void expect_clean(const fs::path& folder) const {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_ / folder)) {
      const std::string contents = entry.is_regular_file() ? read_file(entry) : "";
      EXPECT_EQ((entry.path().native() + contents).find("hush"), std::string::npos) << entry.path();
    }
  }

  /// Release 1.0 wrote URLs whole. docs/checkpoints.md describes the first line.
  void restore_secrets(const fs::path& index) const {
    std::string text = read_file(folder_ / index);
    text.erase(0, text.find('\n') + 1);
    for (std::size_t at = 0; (at = text.find("***")) != std::string::npos;) text.replace(at, 3, "hush0");
    std::ostringstream sum;
    sum << std::hex << std::setw(16) << std::setfill('0') << XXH3_64bits(text.data(), text.size());
    folder_.write(index, concat(R"({"xxh3":")", sum.str(), "\",\n", text));
  }

  /// The file depends on the path, and on the query up to its signature.
  const Server server_{[this](const HttpRequest& request, auto) {
    const std::string name = request.target.substr(0, request.target.find("X-Amz"));
    return serve(request, concat(std::hash<std::string>()(name), "\n", body_.substr(0, 4000)));
  }};
};

TEST_F(Secrets, ARunResumesOfflineWithANewSignatureAndPassword) {
  const auto blend = [&](const std::string& secret) {
    return concat("type = 'blend'\nsources = [{ ", path_key("/a.txt", secret), " }, { ",
                  path_key("/b.txt", secret), ", valid = '", signed_url("/c.txt", secret), "' }]");
  };
  train(blend("hush1"), 1);
  environment_["M3D_OFFLINE"] = "1";
  EXPECT_THAT(train(blend("hush2"), 2),
              AllOf(HasSubstr("changed: train.steps"), Not(HasSubstr("changed: data"))));
  quietly({"plan", "train.toml", "--json"});
  EXPECT_THAT(quietly({"eval", "train.toml", "--json"}), Not(HasSubstr("may have trained")));
  quietly({"data", "samples", "train.toml"});
  quietly({"report", "runs/train"});
  quietly({"export", "runs/train", "runs/exported"});
  expect_clean("runs");
  expect_clean("cache");
}

TEST_F(Secrets, ACheckpointThatHoldsThemResumesAndPassesNoneOn) {
  train(path_key("/a.txt", "hush1"), 1);
  restore_secrets("runs/train/checkpoints/step-1/index.json");
  EXPECT_THAT(train(path_key("/b.txt", "hush2"), 2), HasSubstr("/a.txt?***\" and is now \"http://***@"));
  restore_secrets("runs/train/checkpoints/step-2/index.json");
  EXPECT_THAT(train(path_key("/b.txt", "hush3"), 3), Not(HasSubstr("changed: data")));
  expect_clean("runs/train/checkpoints/step-3");
  EXPECT_THAT(read_file(folder_ / "runs/train/checkpoints/step-3/index.json"), HasSubstr("/a.txt?***"));
}

TEST_F(Secrets, EvalKnowsTheTrainingDataWhateverItsSignature) {
  train(path_key("/a.txt", "hush1"), 1);
  const std::string valid = "data.valid=" + signed_url("/a.txt", "hush2");
  for (const bool as_in_release_one : {false, true}) {
    if (as_in_release_one) restore_secrets("runs/train/checkpoints/step-1/index.json");
    EXPECT_THAT(quietly({"eval", "train.toml", "--json", "--set", valid}),
                HasSubstr("data.path held http://***@"));
  }
}

TEST_F(Secrets, AQueryThatNamesOtherDataIsNeverTakenForASignature) {
  train(path_key("/get.txt?id=1", "hush1"), 1);
  EXPECT_THAT(train(path_key("/get.txt?id=2", "hush1"), 2, 2), HasSubstr("its files have changed"));
  for (const char* name : {"token", "key", "st"})
    EXPECT_NE(fetch(server_.url(concat("/f?", name, "=1"))).out,
              fetch(server_.url(concat("/f?", name, "=2"))).out);
  EXPECT_NE(fetch(server_.url("/f").insert(7, "one@")).out, fetch(server_.url("/f").insert(7, "two@")).out);
}

TEST_F(Secrets, EachCloudsSignatureLeadsToTheSameCopy) {
  const std::string first = fetch(server_.url("/f")).out;
  for (const char* query : {"X-Goog-Expires=9&X-Goog-Signature=a", "AWSAccessKeyId=a&Expires=1&Signature=b",
                            "Policy=a&Key-Pair-Id=b&Signature=c", "sp=r&st=1&se=2&spr=https&sv=3&sr=b&sig=c"})
    EXPECT_EQ(fetch(server_.url(concat("/f?", query))).out, first);
  EXPECT_EQ(server_.requests().size(), 1U);
}

TEST_F(Secrets, ADownloadOfReleaseOneServesAfterItsSignatureHasExpired) {
  // The folder that release 1.0 names for this URL.
  folder_.write("cache/downloads/f.txt-8392d1d12ce9d5a1/f.txt", "old");
  environment_["M3D_OFFLINE"] = "1";
  EXPECT_TRUE(holds(fetch("http://u:hush1@127.0.0.1/f.txt?sig=hush1"), "old"));
  EXPECT_TRUE(holds(fetch("http://u:hush2@127.0.0.1/f.txt?sig=hush2"), "old"));
}

TEST_F(Secrets, NoErrorShowsThem) {
  environment_["M3D_OFFLINE"] = "1";
  const std::string url = signed_url("/a.txt", "hush" + std::string(90, 'x'));
  for (const std::string& assignment :
       {"train.steps=" + url, "model.from=" + url, "tokenizer.path=" + url, "model.block=" + url, url,
        concat("data.path=[", url, "]"), concat("data={type='indexed',seq_len=8,path='", url, "'}"),
        concat("data.path=' ", url, "'"), concat("data.path=s3://hush:hush@bucket/a?hush"),
        concat("data.path=http://u:hush/hush@127.0.0.1/a"),
        concat("model.from=http://u:hush?hush@127.0.0.1/a"),
        concat("data.path=http://127.0.0.1:x/a?mail=a@hush")}) {
    configure("path = 'train.toml'", 1);
    SCOPED_TRACE(assignment);
    quietly({"run", "train.toml", "--set", assignment}, 2);
  }
  quietly({"run", url}, 2);
  quietly({"data", "fetch", "race", url}, 2);
  EXPECT_THAT(quietly({"data", "fetch", server_.url("/a?***")}, 2), HasSubstr("give the whole one"));
}

}  // namespace
}  // namespace m3d::test
