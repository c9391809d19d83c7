// `m3d data fetch` against servers on loopback.
#include <future>

#include "fixtures.hpp"

namespace m3d::test {
namespace {

Reply cut(Reply reply, std::size_t bytes, bool stall = false) {
  reply.stop_after = bytes;
  reply.stall = stall;
  return reply;
}

TEST_F(Fetch, KeepsTheNameAndAsksOnlyOnce) {
  const Server server([&](auto& request, auto) { return serve(request, body_); });
  const Outcome first = fetch(server.url("/a/my córpus.txt?x=1"));
  EXPECT_TRUE(holds(first, body_));
  EXPECT_EQ(path_of(first).filename(), "my córpus.txt");
  environment_["M3D_OFFLINE"] = "1";
  EXPECT_EQ(fetch(server.url("/a/my córpus.txt?x=1")).out, first.out);
  expect_error(fetch(server.url("/other")), 2, "M3D_OFFLINE");
  ASSERT_EQ(server.requests().size(), 1U);
  EXPECT_EQ(server.requests()[0].target, "/a/my%20c%C3%B3rpus.txt?x=1");
}

TEST_F(Fetch, WritesInsideItsFolderWhateverTheName) {
  const Server server([&](auto& request, auto) { return serve(request, ""); });
  for (const char* path : {"/", "/..%2F..%2Fname", "/%2E%2E", "/.lock"}) {
    const Outcome outcome = fetch(server.url(path));
    EXPECT_TRUE(holds(outcome, ""));
    EXPECT_EQ(canonical(path_of(outcome)).parent_path().parent_path(),
              canonical(folder_ / "cache/downloads"));
  }
}

TEST_F(Fetch, ResumesForAsLongAsItAdvances) {
  const Server server([&](auto& request, auto) { return cut(serve(request, body_), 30000); });
  environment_["M3D_FETCH_RETRIES"] = "1";
  EXPECT_TRUE(holds(fetch(server.url("/f")), body_));
  ASSERT_EQ(server.requests().size(), 4U);
  EXPECT_EQ(server.requests()[3].header("Range"), "bytes=90000-");
  EXPECT_EQ(server.requests()[3].header("If-Range"), "\"v1\"");
}

TEST_F(Fetch, ResumesInALaterRun) {
  const Server server([&](auto& request, auto) { return cut(serve(request, body_), 60000); });
  environment_["M3D_FETCH_RETRIES"] = "0";
  expect_error(fetch(server.url("/f")), 1, "the next try resumes");
  EXPECT_TRUE(holds(fetch(server.url("/f")), body_));
}

TEST_F(Fetch, NeverJoinsPartsOfDifferentFiles) {
  const std::string changed = "new" + body_;
  const std::vector<Server::Handler> handlers{
      [&](auto& request, auto n) {
        return n == 0 ? cut(serve(request, body_), 500) : serve(request, changed, "\"v2\"");
      },
      [&](auto& request, auto n) {
        return n == 0 ? cut(serve(request, body_, ""), 500) : serve(request, changed, "");
      },
      [&](HttpRequest request, auto n) {
        request.headers.erase("If-Range");
        return n == 0 ? cut(serve(request, body_), 500) : serve(request, changed, "\"v2\"");
      },
      [&](auto& request, auto n) {
        return n == 0 ? cut(serve(request, body_), 500) : n == 1 ? Reply{416} : serve(request, changed);
      }};
  for (std::size_t i = 0; i < handlers.size(); ++i) {
    const Server server(handlers[i]);
    EXPECT_TRUE(holds(fetch(server.url(concat("/", i))), changed)) << i;
  }
}

TEST_F(Fetch, BacksOffOnServerErrorsThenGivesUp) {
  const Server server([&](auto& request, auto n) {
    return n == 3 ? serve(request, body_) : Reply{503, "busy"};
  });
  environment_["M3D_FETCH_RETRIES"] = "2";
  const Outcome outcome = fetch(server.url("/f"));
  expect_error(outcome, 1, "status 503");
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("again in 0.25 s"), HasSubstr("again in 0.5 s")));
  EXPECT_TRUE(holds(fetch(server.url("/f")), body_));
}

TEST_F(Fetch, WaitsUntilARateLimitEnds) {
  std::vector<std::chrono::steady_clock::time_point> times;
  const Server server([&](auto& request, auto n) {
    if (n < 2) times.push_back(std::chrono::steady_clock::now());
    return n == 0 ? Reply{429, "", {{"RateLimit", R"("resolvers";r=0;t=1)"}}} : serve(request, body_);
  });
  EXPECT_TRUE(holds(fetch(server.url("/f")), body_));
  ASSERT_EQ(server.requests().size(), 2U);
  EXPECT_GE(times[1] - times[0], std::chrono::seconds(1));
}

TEST_F(Fetch, ReadsEachFormOfAWaitAndRefusesOneOfHours) {
  const std::vector<std::pair<std::map<std::string, std::string>, std::string>> cases{
      {{{"RateLimit", R"("api" ; r=0 ; t=7200)"}, {"Retry-After", "1"}}, "wait of 7201 s"},
      {{{"ratelimit", R"("day";r=9;t=80000, "hour";t=5000;r=0)"}}, "wait of 5001 s"},
      {{{"RateLimit", R"("a";r=0;t=9000)"}, {"ratelimit", R"("b";r=3;t=20000)"}}, "wait of 9001 s"},
      {{{"RateLimit", R"("api";r=5;t=9000)"}, {"Retry-After", "4000"}}, "wait of 4000 s"},
      {{{"Retry-After", "Fri, 31 Dec 2100 23:59:59 GMT"}}, "asks for a wait"},
      {{{"RateLimit", "r=;t="}, {"Retry-After", "soon"}}, "again in 0.25 s"}};
  environment_["M3D_FETCH_RETRIES"] = "1";
  for (const auto& each : cases) {
    const Server server([&](auto&, auto) { return Reply{429, "", each.first}; });
    expect_error(fetch(server.url("/f")), 1, each.second);
  }
}

TEST_F(Fetch, TellsWikimediaAloneTheUsersContactAsText) {
  const Server server([](auto& request, auto) {
    const std::string agent = request.header("User-Agent");
    return agent.find('@') == std::string::npos ? Reply{403} : Reply{200, agent};
  });
  environment_["M3D_WIKIMEDIA_MIRROR"] = server.url();
  expect_error(fetch("simplewiki"), 2, "so set M3D_WIKIMEDIA_CONTACT");
  environment_["M3D_WIKIMEDIA_CONTACT"] = "a@example.org\r\nX-More: 1";
  expect_error(fetch("simplewiki"), 2, "M3D_WIKIMEDIA_CONTACT must be one line");
  EXPECT_EQ(server.requests().size(), 1U);
  environment_["M3D_WIKIMEDIA_CONTACT"] = "User:Zoë (lab); a@example.org\n";
  EXPECT_THAT(read_file(path_of(fetch("simplewiki"))),
              ::testing::StartsWith(R"(m3d/1 (User:Zoë \(lab\); a@example.org) libcurl/)"));
  const Outcome elsewhere = fetch(server.url("/f"));
  expect_error(elsewhere, 2, "status 403");
  EXPECT_THAT(elsewhere.err, Not(HasSubstr("Wikimedia")));
}

TEST_F(Fetch, LeavesAStalledServerAndTriesAgain) {
  const Server server([&](auto& request, auto n) {
    return n == 0   ? cut({0}, 0, true)
           : n == 1 ? cut(serve(request, body_), 100, true)
                    : serve(request, body_);
  });
  environment_["M3D_FETCH_TIMEOUT"] = "1";
  const Outcome outcome = fetch(server.url("/f"));
  EXPECT_TRUE(holds(outcome, body_));
  EXPECT_THAT(outcome.err, HasSubstr("stalled for 1 s"));
}

TEST_F(Fetch, FollowsRedirectsButNotForeverNorToFiles) {
  const std::map<std::string, std::string> moves{
      {"/a/first", "../b/second"},
      {"/loop", "/loop"},
      {"/local", "file://" + folder_.write("secret", "x").string()}};
  const Server server([&](auto& request, auto) {
    if (moves.contains(request.target)) return Reply{302, "moved", {{"Location", moves.at(request.target)}}};
    return request.target == "/b/second" ? serve(request, body_) : Reply{404};
  });
  EXPECT_TRUE(holds(fetch(server.url("/a/first")), body_));
  expect_error(fetch(server.url("/loop")), 1, "more than 10 times");
  expect_error(fetch(server.url("/local")), 2, "not an http or https address");
}

TEST_F(Fetch, ReportsAMissingFileAtOnceWithoutSecrets) {
  const Server server([](auto&, auto) { return Reply{404, "gone"}; });
  const Outcome outcome = fetch(server.url("/f?key=hush").insert(7, "user:hush@"));
  expect_error(outcome, 2, server.url("/f") + ": the server has no such file");
  EXPECT_THAT(outcome.err, Not(HasSubstr("hush")));
  EXPECT_EQ(server.requests().size(), 1U);
  expect_error(fetch("./not a name"), 2, "is not a URL");
}

TEST_F(Fetch, GoesThroughAProxy) {
  const Server origin([](auto&, auto) { return Reply{200, "direct"}; });
  const Server proxy([](auto& request, auto) { return Reply{200, request.target}; });
  for (const std::string variable : {"http_proxy", "HTTP_PROXY"}) {
    environment_[variable] = proxy.url();
    EXPECT_TRUE(holds(fetch(origin.url("/" + variable)), origin.url("/" + variable)));
    environment_["no_proxy"] = "127.0.0.1";
    EXPECT_TRUE(holds(fetch(origin.url("/not/" + variable)), "direct"));
    environment_[variable] = environment_["no_proxy"] = "";
  }
}

TEST_F(Fetch, VerifiesAGivenChecksumEvenFromTheCache) {
  const Server server([&](auto& request, auto) { return serve(request, body_); });
  const std::string wrong(64, 'A');
  expect_error(fetch(server.url("/f"), wrong), 2, numbers_sha256);
  for (const std::string& right :
       {concat(numbers_md5), concat("sha1:", numbers_sha1), concat(numbers_sha256)}) {
    EXPECT_TRUE(holds(fetch(server.url("/f"), right), body_));
  }
  EXPECT_EQ(server.requests().size(), 2U);
  expect_error(fetch(server.url("/f"), wrong), 2, "discarded");
  expect_error(fetch(server.url("/f"), concat("sha256:", numbers_md5)), 2, "hexadecimal");
}

TEST_F(Fetch, DownloadsOnceForSeveralProcesses) {
  const Server server([&](auto& request, auto) { return cut(serve(request, body_), 60000); });
  std::array<std::future<Outcome>, 4> runs;
  for (auto& each : runs) each = std::async(std::launch::async, [&] { return fetch(server.url("/f")); });
  for (auto& each : runs) EXPECT_TRUE(holds(each.get(), body_));
  EXPECT_EQ(server.requests().size(), 2U);
}

TEST_F(Fetch, KnowsDumpsAndRaceByName) {
  const std::map<std::string, std::string> files{
      {"/simplewiki/latest/simplewiki-latest-sha1sums.txt",
       concat(std::string(40, '0'), "  simplewiki-20250601-pages-articles-multistream.xml.bz2\n",
              numbers_sha1, "  simplewiki-20250601-pages-articles.xml.bz2\n")},
      {"/simplewiki/20250601/simplewiki-20250601-pages-articles.xml.bz2", body_},
      {"/dewiki/20250101/dewiki-20250101-md5sums.txt",
       concat(numbers_md5, "  dewiki-20250101-pages-articles.xml.bz2\n")},
      {"/dewiki/20250101/dewiki-20250101-pages-articles.xml.bz2", "damaged"},
      {"/jawiki/latest/jawiki-latest-pages-articles.xml.bz2", "unlisted"},
      {"/RACE.tar.gz", "race"}};
  const Server server([&](auto& request, auto) {
    return files.contains(request.target) ? serve(request, files.at(request.target)) : Reply{404};
  });
  environment_["M3D_WIKIMEDIA_MIRROR"] = server.url();
  environment_["M3D_RACE_URL"] = server.url("/RACE.tar.gz");
  EXPECT_TRUE(holds(fetch("simplewiki"), body_));
  EXPECT_EQ(path_of(fetch("simplewiki")).filename(), "simplewiki-20250601-pages-articles.xml.bz2");
  EXPECT_EQ(server.requests().size(), 2U);
  expect_error(fetch("dewiki-20250101"), 1, "md5 checksum");
  EXPECT_THAT(fetch("jawiki").err, HasSubstr("publishes no checksum"));
  expect_error(fetch("xxwiki"), 2, "no such dump");
  EXPECT_TRUE(holds(fetch("race"), "race"));
  for (const char* name : {"dewiktionary", "zh_yuewikibooks-latest"})
    expect_error(fetch(name), 2, "no such dump");
  for (const char* name : {"simplewiki-2025 ", "race ", " enwiki"})
    expect_error(fetch(name), 2, "a dump such as simplewiki");
}

TEST_F(Fetch, KeepsNoSignInPageInPlaceOfAFile) {
  const std::string page = "<!DOCTYPE html>\n<html><title>Sign in</title>";
  std::string sent = page;
  const Server server([&](auto& request, auto) { return serve(request, sent); });
  for (const char* path : {"/corpus.txt", "/uc?id=1", "/a.parquet"})
    expect_error(fetch(server.url(path)), 2, "sign-in");
  EXPECT_TRUE(holds(fetch(server.url("/page.html")), page));
  sent = body_;
  const Outcome later = fetch(server.url("/corpus.txt"));
  EXPECT_TRUE(holds(later, body_));
  folder_.write(path_of(later), page);
  EXPECT_TRUE(holds(fetch(server.url("/corpus.txt")), body_));
}

TEST_F(Hub, SendsTheTokenToTheHubAlone) {
  const Outcome outcome = fetch("own/model");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(read_file(path_of(outcome) / "1.safetensors"), body_);
  EXPECT_EQ(read_file(path_of(outcome) / "vocab.txt"), words);
  for (const HttpRequest& request : hub_.requests())
    EXPECT_EQ(request.header("Authorization"), "Bearer hf_hush");
  EXPECT_TRUE(holds(fetch(storage_.url("/plain")), body_));
  ASSERT_EQ(storage_.requests().size(), 2U);
  for (const HttpRequest& request : storage_.requests()) EXPECT_EQ(request.header("Authorization"), "");
}

TEST_F(Hub, NeverPrintsTheTokenNorLetsItAddAHeader) {
  for (const char* token : {"hf_hush", "hf_hush\r\nX-More: 1"}) {
    environment_["HF_TOKEN"] = token;
    const Outcome outcome = fetch("own/gated");
    expect_error(outcome, 2, "HF_TOKEN");
    EXPECT_THAT(outcome.err, Not(HasSubstr("hush")));
  }
  EXPECT_EQ(hub_.requests().size(), 1U);
}

TEST_F(Hub, SendsTheTokenOfALoginAndGoesOnWithoutOneThatHasExpired) {
  environment_["HF_TOKEN"] = "";
  folder_.write("hf/token", "\xEF\xBB\xBFhf_hush\r\n");
  ASSERT_EQ(fetch("own/model").status, 0);
  EXPECT_EQ(hub_.requests().at(0).header("Authorization"), "Bearer hf_hush");
  EXPECT_EQ(storage_.requests().at(0).header("Authorization"), "");

  const Server strict([&](auto& request, auto) {
    return request.header("Authorization").empty() ? reply_to(request) : Reply{401};
  });
  environment_["HF_ENDPOINT"] = strict.url();
  environment_["M3D_CACHE"] = folder_ / "second";
  EXPECT_EQ(fetch("own/model").status, 0);
  const Outcome gated = fetch("own/gated");
  expect_error(gated, 2, "hf/token was refused");
  EXPECT_THAT(gated.err, Not(HasSubstr("hush")));
  folder_.write("hf/token", "hf_hush\nX-More: 1");
  expect_error(fetch("own/gated"), 2, "hf/token holds a space");
}

TEST_F(Hub, AsksNoOtherHostAboutACachedRepository) {
  const std::string commit(40, '1');
  folder_.write("hf/hub/models--own--model/refs/main", commit);
  folder_.write(concat("hf/hub/models--own--model/snapshots/", commit, "/vocab.txt"), words);
  environment_["HF_HUB_ETAG_TIMEOUT"] = "1000000000";
  replies_["main/config.json"] = {307, "", {{"Location", storage_.url("/config.json")}}};
  EXPECT_EQ(run({"data", "encode", "--tokenizer", "own/model"}, "Hello world").out, "1 2\n");
  EXPECT_TRUE(storage_.requests().empty());
}

TEST_F(Hub, ChecksFilesAgainstTheirTags) {
  stored_ = "damaged";
  expect_error(fetch("own/model"), 1, "sha256 checksum");
  replies_["main/vocab.txt"] = {200, "damaged", {{"ETag", words_tag}}};
  expect_error(run({"data", "fetch", "own/model", "--tokenizer-only"}), 1, "sha1 checksum");
}

TEST_F(Hub, TakesAllFilesFromOneCommit) {
  const std::string first(40, '1');
  replies_["main/vocab.txt"].headers["X-Repo-Commit"] = first;
  replies_["main/tokenizer_config.json"] = {200, "newer", {{"X-Repo-Commit", std::string(40, '2')}}};
  replies_[first + "/tokenizer_config.json"] = {200, "{}"};
  EXPECT_EQ(
      read_file(path_of(run({"data", "fetch", "own/model", "--tokenizer-only"})) / "tokenizer_config.json"),
      "{}");
}

TEST_F(Hub, BringsTemplatesAndAdaptersEvenIntoAnOlderCopy) {
  const std::vector<std::string> files{
      "chat_template.jinja",    "chat_template.json",  "additional_chat_templates/tools.jinja",
      "generation_config.json", "adapter_config.json", "adapter_model.safetensors",
      "sentencepiece.bpe.model"};
  for (const std::string& file : files) replies_["main/" + file] = {200, file};
  replies_["/api/models/own/model/tree/main/additional_chat_templates?recursive=true"] = {
      200, R"([{"type": "file", "path": "additional_chat_templates/tools.jinja"}])", {{"ETag", words_tag}}};
  for (const char* marker : {".model-complete", ".tokenizer-complete"})
    folder_.write(concat("cache/hub/own--model@main/", marker), "");
  environment_["M3D_OFFLINE"] = "1";
  const Outcome offline = fetch("own/model");
  EXPECT_EQ(offline.status, 0);
  EXPECT_THAT(offline.err, HasSubstr("may lack a chat template"));
  environment_["M3D_OFFLINE"] = "";
  const Outcome outcome = fetch("own/model");
  for (const std::string& file : files) EXPECT_EQ(read_file(path_of(outcome) / file), file);
  const std::size_t asked = hub_.requests().size();
  EXPECT_EQ(fetch("own/model").err, "");
  EXPECT_EQ(hub_.requests().size(), asked);
}

TEST_F(Hub, GivesAnAdapterWithoutItsBase) {
  replies_ = {{"main/adapter_config.json", {200, "{}"}}};
  expect_error(fetch("own/model"), 2, "no weights in the safetensors format");
  replies_["main/adapter_model.safetensors"] = {200, "weights"};
  EXPECT_EQ(read_file(path_of(fetch("own/model")) / "adapter_model.safetensors"), "weights");
}

TEST_F(Hub, RefusesAShardOutsideItsFolder) {
  replies_["main/model.safetensors.index.json"].body = R"({"weight_map": {"a": "../1.safetensors"}})";
  expect_error(fetch("own/model"), 2, "not a plain file's name");
}

TEST_F(Hub, GivesATokenizerByNameAndThenNeedsNoNetwork) {
  EXPECT_EQ(run({"data", "encode", "--tokenizer", "own/model"}, "Hello world").out, "1 2\n");
  const std::size_t asked = hub_.requests().size();
  EXPECT_EQ(run({"data", "encode", "--tokenizer", "own/model"}, "world").out, "2\n");
  EXPECT_TRUE(storage_.requests().empty());

  folder_.write("local/gpt2/vocab.txt", words);
  expect_error(run({"data", "encode", "--tokenizer", "local/gtp2"}), 2, "no such file or folder");
  EXPECT_EQ(hub_.requests().size(), asked);
  expect_error(run({"data", "encode", "--tokenizer", "lcoal/gpt2"}), 2, "no such file or folder");
}

}  // namespace
}  // namespace m3d::test
